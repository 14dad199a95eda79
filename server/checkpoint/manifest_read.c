#include "server/checkpoint/manifest_read.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "server/checkpoint/io.h"
#include "server/checkpoint/manifest_members.h"

/* The members up to "step" lie within this many bytes, whatever the line ends. */
enum { HEAD_BYTES = 512 };

static bool starts_with(const char *text, size_t bytes, const char *start)
{
    return bytes >= strlen(start) && memcmp(text, start, strlen(start)) == 0;
}

/* Checks the signature and the version, which lie in the first GW_MANIFEST_HASHED_FROM bytes. */
static gw_status check_prologue(const char *path, const char *text, size_t bytes, gw_error *err)
{
    size_t digit = strlen(GW_MANIFEST_SIGNATURE);
    if (bytes >= GW_MANIFEST_HASHED_FROM && starts_with(text, bytes, GW_MANIFEST_SIGNATURE) &&
        text[digit] >= '1' && text[digit] <= '0' + GW_MANIFEST_VERSION &&
        starts_with(text + digit + 1, bytes - digit - 1, GW_MANIFEST_AFTER_VERSION))
        return GW_OK;
    if (starts_with(text, bytes, "\xff\xfe") || starts_with(text, bytes, "\xfe\xff"))
        return gw_fail(err, GW_ERR_STORAGE,
                       "%s has been converted to UTF-16; convert it back to UTF-8", path);
    char number[10] = "";
    if (starts_with(text, bytes, GW_MANIFEST_SIGNATURE)) {
        size_t at = strlen(GW_MANIFEST_SIGNATURE), left = bytes - at;
        memcpy(number, text + at, left < sizeof number ? left : sizeof number - 1);
    }
    long version = strtol(number, NULL, 10);
    if (version > GW_MANIFEST_VERSION)
        return gw_fail(err, GW_ERR_STORAGE,
                       "%s has format version %ld and this gradwire reads up to version %d; "
                       "use a newer gradwire",
                       path, version, GW_MANIFEST_VERSION);
    return gw_io_damaged(
        err, path, "it does not start like a gradwire manifest, which must not be reformatted");
}

gw_status gw_manifest_parse(const char *path, const char *text, size_t bytes, gw_manifest *manifest,
                            gw_error *err)
{
    *manifest = (gw_manifest){0};
    gw_status status = check_prologue(path, text, bytes, err);
    if (status != GW_OK)
        return status;
    uint64_t checksum;
    if (!gw_manifest_decode_hex(text + strlen(GW_MANIFEST_PROLOGUE), &checksum) ||
        checksum != XXH3_64bits(text + GW_MANIFEST_HASHED_FROM, bytes - GW_MANIFEST_HASHED_FROM))
        return gw_io_damaged(err, path,
                             "its checksum is wrong, so it was cut short, edited or reformatted");
    status = gw_manifest_decode(text, bytes, manifest, err);
    if (status == GW_OK)
        return GW_OK;
    gw_manifest_free(manifest);
    return status == GW_ERR_LIMIT ? gw_io_failed(err, "read", path, ENOMEM)
                                  : gw_io_damaged(err, path, "%s", err->text);
}

/*
 * Undoes what git, an editor or a transfer in text mode does: a manifest is written with LF and no
 * byte-order mark, and its checksum is of that. Returns the new length.
 */
static size_t as_written(char *text, size_t bytes)
{
    static const char mark[] = "\xef\xbb\xbf";
    size_t length = 0;
    for (size_t at = starts_with(text, bytes, mark) ? strlen(mark) : 0; at < bytes; at++) {
        if (text[at] != '\r')
            text[length++] = text[at];
        else if (at + 1 == bytes || text[at + 1] != '\n')
            text[length++] = '\n';
    }
    return length;
}

static gw_status read_head(const gw_file *file, char head[HEAD_BYTES], size_t *bytes, gw_error *err)
{
    *bytes = file->stat.st_size < HEAD_BYTES ? (size_t)file->stat.st_size : HEAD_BYTES;
    gw_status status = gw_file_read(file, 0, head, *bytes, err);
    if (status != GW_OK)
        return status;
    *bytes = as_written(head, *bytes);
    return check_prologue(file->path, head, *bytes, err);
}

static gw_status read_whole(const gw_file *file, gw_manifest *manifest, gw_error *err)
{
    size_t bytes = (size_t)file->stat.st_size;
    if (bytes > GW_MANIFEST_MAX_BYTES)
        return gw_io_damaged(err, file->path, "it has %zu bytes and a manifest has at most %d",
                             bytes, GW_MANIFEST_MAX_BYTES);
    char *text = malloc(bytes);
    if (!text)
        return gw_io_failed(err, "read", file->path, ENOMEM);
    gw_status status = gw_file_read(file, 0, text, bytes, err);
    if (status == GW_OK)
        status = gw_manifest_parse(file->path, text, as_written(text, bytes), manifest, err);
    free(text);
    return status;
}

gw_status gw_manifest_read(const char *path, gw_manifest *manifest, gw_error *err)
{
    *manifest = (gw_manifest){0};
    gw_file file;
    gw_status status = gw_file_open(&file, path, err);
    if (status != GW_OK)
        return status;
    char head[HEAD_BYTES];
    size_t bytes;
    status = read_head(&file, head, &bytes, err);
    if (status == GW_OK)
        status = read_whole(&file, manifest, err);
    gw_file_close(&file);
    return status;
}

bool gw_manifest_peek(const char *path, gw_manifest *head)
{
    char text[HEAD_BYTES];
    size_t bytes;
    gw_file file;
    gw_manifest start = {0};
    gw_error ignored;
    *head = start;
    if (gw_file_open(&file, path, &ignored) != GW_OK)
        return false;
    bool known = read_head(&file, text, &bytes, &ignored) == GW_OK;
    gw_file_close(&file);
    if (known)
        gw_manifest_decode(text, bytes, &start, &ignored); /* as far as the text goes */
    *head = (gw_manifest){.step = start.step,
                          .id = start.id,
                          .parent = start.parent,
                          .job = start.job,
                          .mid_iteration = start.mid_iteration};
    gw_manifest_free(&start);
    return known;
}

void gw_manifest_free(gw_manifest *manifest)
{
    for (size_t i = 0; i < manifest->tensor_count; i++)
        free((void *)manifest->tensors[i].spec.name);
    for (size_t i = 0; i < manifest->attached_count; i++)
        free((void *)manifest->attached[i].data);
    for (size_t i = 0; i < manifest->alias_count; i++) {
        free((void *)manifest->aliases[i].name);
        free((void *)manifest->aliases[i].target);
    }
    free(manifest->aliases);
    free(manifest->tensors);
    free(manifest->parts);
    free(manifest->attached);
    *manifest = (gw_manifest){0};
}
