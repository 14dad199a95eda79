/* Files and paths for checkpoints. Every failure is GW_ERR_STORAGE and names the file. */
#ifndef GW_SERVER_CHECKPOINT_IO_H
#define GW_SERVER_CHECKPOINT_IO_H

#include <limits.h>
#include <sys/stat.h>

#include "common/config/spec.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are stored as they lie");

typedef struct gw_file {
    const char *path; /* borrowed */
    int fd;
    struct stat stat; /* when opened for reading */
    uint64_t dirty;   /* bytes written since writeback last started */
} gw_file;

/* Text from a file, made safe for a terminal: gw_shown(name).text goes into a message. */
typedef struct gw_shown_text {
    char text[512];
} gw_shown_text;

gw_shown_text gw_shown(const char *text);

/* "cannot VERB PATH: cause", with the fix where errno implies one. */
gw_status gw_io_failed(gw_error *err, const char *verb, const char *path, int code);

/* "PATH is damaged: ..." and what to do about it. */
gw_status gw_io_damaged(gw_error *err, const char *path, const char *format, ...) GW_PRINTF(3, 4);

gw_status gw_path_join(const char *directory, const char *name, char out[PATH_MAX], gw_error *err);

/* Keeps the links in a path that is already absolute: other hosts may resolve them differently. */
gw_status gw_path_absolute(const char *path, char out[PATH_MAX], gw_error *err);

void gw_path_parent(const char *path, char out[PATH_MAX]);

/* A path in `directory` that is `prefix` and 16 random hexadecimal digits. */
gw_status gw_path_fresh(const char *directory, const char *prefix, char out[PATH_MAX],
                        gw_error *err);

gw_status gw_directory_sync(const char *path, gw_error *err);

/* Like mkdir -p, and durable. */
gw_status gw_directory_make(const char *path, gw_error *err);

/* Opens a regular file for reading; anything else is refused without blocking. */
gw_status gw_file_open(gw_file *file, const char *path, gw_error *err);
gw_status gw_file_read(const gw_file *file, uint64_t offset, void *out, size_t bytes,
                       gw_error *err);
void gw_file_close(gw_file *file);

/* Makes a new file and reserves its size. On success, gw_file_finish() must follow. */
gw_status gw_file_create(gw_file *file, const char *path, uint64_t bytes, gw_error *err);

/* Keeps the file's dirty pages bounded, so it may wait for the disk. */
gw_status gw_file_write(gw_file *file, uint64_t offset, const void *data, size_t bytes,
                        gw_error *err);

/* Syncs the file if `status` is GW_OK, and closes it. After any failure the file is removed. */
gw_status gw_file_finish(gw_file *file, gw_status status, gw_error *err);

#endif
