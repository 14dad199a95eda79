#include "dataset.h"

#include <err.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

#include "random.h"

enum { MAGIC_LABELS = 0x801, MAGIC_IMAGES = 0x803 };

typedef struct idx_file {
    char path[PATH_MAX];
    gzFile stream; /* zlib also reads files that are not compressed */
} idx_file;

static void idx_open(idx_file *file, const char *directory, const char *part, const char *kind)
{
    snprintf(file->path, sizeof file->path, "%s/%s-%s-ubyte", directory, part, kind);
    if (access(file->path, F_OK) != 0)
        snprintf(file->path, sizeof file->path, "%s/%s-%s-ubyte.gz", directory, part, kind);
    file->stream = gzopen(file->path, "rb");
    if (!file->stream && errno == ENOENT)
        errx(1,
             "cannot find %s-%s-ubyte or %s-%s-ubyte.gz in %s; install Debian's "
             "dataset-fashion-mnist, or name the directory with --data",
             part, kind, part, kind, directory);
    if (!file->stream)
        err(1, "cannot open %s", file->path);
}

/* Returns less than `bytes` only at a proper end of the file. */
static size_t idx_read(idx_file *file, void *out, size_t bytes)
{
    size_t got = gzfread(out, 1, bytes, file->stream);
    int code = Z_OK;
    const char *problem = gzerror(file->stream, &code); /* starts with the path */
    if (code == Z_BUF_ERROR)
        errx(1, "%s is truncated", file->path);
    if (code != Z_OK)
        errx(1, "cannot read %s", problem);
    return got;
}

static uint32_t idx_number(idx_file *file)
{
    uint8_t bytes[4];
    if (idx_read(file, bytes, sizeof bytes) < sizeof bytes)
        errx(1, "%s is truncated", file->path);
    return (uint32_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
}

/* Reads all that follows the header, and closes. Asking for more makes zlib check the trailer. */
static uint8_t *idx_finish(idx_file *file, size_t bytes)
{
    uint8_t *body = malloc(bytes + 1);
    if (!body)
        err(1, "cannot hold the %zu bytes that %s announces", bytes, file->path);
    size_t got = idx_read(file, body, bytes + 1);
    if (got != bytes)
        errx(1, "%s is %s", file->path, got < bytes ? "truncated" : "longer than its header says");
    gzclose(file->stream);
    return body;
}

static void load_labels(dataset *data, const char *directory, const char *part)
{
    idx_file file;
    idx_open(&file, directory, part, "labels-idx1");
    if (idx_number(&file) != MAGIC_LABELS)
        errx(1, "%s is not an IDX file of labels", file.path);
    data->count = idx_number(&file);
    if (data->count == 0)
        errx(1, "%s holds no labels", file.path);
    data->labels = idx_finish(&file, data->count);
    for (size_t i = 0; i < data->count; i++)
        if (data->labels[i] >= CLASSES)
            errx(1, "%s has label %d, but the classes are 0 to %d", file.path, data->labels[i],
                 CLASSES - 1);
}

static void load_images(dataset *data, const char *directory, const char *part)
{
    idx_file file;
    idx_open(&file, directory, part, "images-idx3");
    if (idx_number(&file) != MAGIC_IMAGES)
        errx(1, "%s is not an IDX file of images", file.path);
    size_t count = idx_number(&file);
    size_t rows = idx_number(&file);
    size_t columns = idx_number(&file);
    if (rows != SIDE || columns != SIDE)
        errx(1, "%s has images of %zu x %zu, not %d x %d", file.path, rows, columns, SIDE, SIDE);
    if (count != data->count)
        errx(1, "%s has %zu images, but there are %zu labels", file.path, count, data->count);
    data->images = idx_finish(&file, count * PIXELS);
}

void dataset_load(dataset *data, const char *directory, const char *part)
{
    load_labels(data, directory, part);
    load_images(data, directory, part);
    data->order = calloc(data->count, sizeof *data->order);
    if (!data->order)
        err(1, "cannot index %zu examples", data->count);
    dataset_shuffle(data, 0);
}

void dataset_free(dataset *data)
{
    free(data->images);
    free(data->labels);
    free(data->order);
}

void dataset_shuffle(dataset *data, uint64_t seed)
{
    for (size_t i = 0; i < data->count; i++) {
        size_t other = random_next(&seed) % (i + 1);
        data->order[i] = data->order[other];
        data->order[other] = i;
    }
}

void dataset_read(const dataset *data, size_t first, size_t count, float *pixels, uint8_t *labels)
{
    for (size_t i = 0; i < count; i++) {
        size_t example = data->order[first + i];
        labels[i] = data->labels[example];
        for (size_t p = 0; p < PIXELS; p++)
            pixels[i * PIXELS + p] = (float)data->images[example * PIXELS + p] / 255;
    }
}
