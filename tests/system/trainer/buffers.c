#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/numbers.h"
#include "trainer.h"

memory_kind memory_named(const char *name)
{
    static const char *const names[] = {"plain", "alloc", "register", "odd"};
    for (memory_kind kind = MEMORY_PLAIN; kind <= MEMORY_ODD; kind++)
        if (strcmp(name, names[kind]) == 0)
            return kind;
    script_error("there is no memory '%s'", name);
}

static void require(gw_status status)
{
    outcome(&(statement){.words = {"memory"}, .count = 1}, status);
}

static size_t lead(const buffer *b)
{
    return b->memory == MEMORY_ODD ? gw_dtype_size(b->dtype) : 0;
}

static size_t mapped_bytes(const buffer *b)
{
    return lead(b) + (b->count ? b->count : 1) * gw_dtype_size(b->dtype);
}

static void map(buffer *b, void *fixed)
{
    char *pages = mmap(fixed, mapped_bytes(b), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | (fixed ? MAP_FIXED : 0), -1, 0);
    if (pages == MAP_FAILED)
        script_error("cannot map %zu bytes", mapped_bytes(b));
    b->data = pages + lead(b);
    if (b->memory == MEMORY_REGISTER)
        require(gw_register(client, b->data, mapped_bytes(b)));
}

buffer buffer_new(memory_kind memory, gw_dtype dtype, size_t count)
{
    buffer b = {.count = count, .dtype = dtype, .memory = memory};
    if (memory == MEMORY_ALLOC)
        require(gw_alloc(client, mapped_bytes(&b), &b.data));
    else
        map(&b, NULL);
    return b;
}

void buffer_free(buffer *b)
{
    if (!b->data)
        return;
    if (b->memory == MEMORY_REGISTER && client)
        require(gw_unregister(client, b->data));
    if (b->memory != MEMORY_ALLOC)
        munmap((char *)b->data - lead(b), mapped_bytes(b));
    else if (client)
        require(gw_free(client, b->data));
    b->data = NULL;
}

/* MAP_FIXED unmaps and maps in one call, so that no other thread can take the address between. */
void buffer_remap(buffer *b)
{
    if (b->memory == MEMORY_ALLOC) {
        buffer_free(b);
        *b = buffer_new(b->memory, b->dtype, b->count);
        return;
    }
    if (b->memory == MEMORY_REGISTER)
        require(gw_unregister(client, b->data));
    map(b, (char *)b->data - lead(b));
}

static uint32_t scramble(uint32_t bits)
{
    bits *= 0x9e3779b1U;
    return (bits ^ bits >> 15) * 0x2c1b3c6dU;
}

void buffer_fill(const buffer *b, const char *pattern, uint64_t step, uint64_t seed)
{
    bool vary = strcmp(pattern, "vary") == 0, noise = strcmp(pattern, "noise") == 0;
    float constant = vary || noise ? 0 : (float)to_real(pattern);
    uint32_t start = scramble((uint32_t)(1 + script_rank() + step * 1000 + seed * 100000007));
    for (size_t i = 0; i < b->count; i++) {
        uint32_t bits = scramble(start + (uint32_t)i);
        float value = vary    ? (float)(bits >> 26) / 8 - 4
                      : noise ? (float)(bits >> 8) * 0x1p-23F - 1
                              : constant;
        gw_element_set(b->dtype, b->data, i, value);
    }
}

static void write_values(const buffer *b, const char *path)
{
    FILE *file = fopen(path, "wbe");
    float block[1024];
    for (size_t done = 0, count; file && done < b->count; done += count) {
        for (count = 0; count < 1024 && done + count < b->count; count++)
            block[count] = gw_element_get(b->dtype, b->data, done + count);
        fwrite(block, sizeof *block, count, file);
    }
    if (!file || ferror(file) || fclose(file))
        script_error("cannot write %s", path);
}

void buffer_dump(const buffer *b, const char *label, uint64_t step, bool whole)
{
    static unsigned serial;
    char path[64] = "", fields[256];
    uint64_t digest = 0;
    float least = INFINITY, most = -INFINITY;
    for (size_t i = 0; i < b->count; i++) {
        float value = gw_element_get(b->dtype, b->data, i);
        digest += gw_float_bits(value) * (2 * i + 1);
        least = value < least || isnan(value) ? value : least;
        most = value > most || isnan(value) ? value : most;
    }
    if (whole) {
        snprintf(path, sizeof path, "dump-%d-%u.f32", getpid(), serial++);
        write_values(b, path);
    }
    snprintf(fields, sizeof fields,
             ", \"step\": %" PRIu64 ", \"min\": \"%.17g\", \"max\": \"%.17g\", \"digest\": %" PRIu64
             ", \"file\": \"%s\"",
             step, least, most, digest, path);
    report("dump", label, fields);
}
