/* What the verbs of scripted_trainer share. */
#ifndef TRAINER_TRAINER_H
#define TRAINER_TRAINER_H

#include <gradwire.h>

#include "script.h"

typedef struct verb {
    const char *name;
    void (*run)(statement *s);
} verb;

/* Each ends with an empty row. */
extern const verb job_verbs[], process_verbs[], table_verbs[], tensor_verbs[];

extern gw_client *client;

/* ---- report.c: lines of "report: JSON" on standard output ---- */

/* `fields` is more of the JSON object, starting with a comma, or empty. */
void report(const char *event, const char *text, const char *fields);

/*
 * Reports a status other than GW_OK. If the statement does not expect `status`, aborts the job and
 * exits with status 1. Returns whether it is GW_OK.
 */
bool outcome(statement *s, gw_status status);

/* ---- buffers.c ---- */

typedef enum { MEMORY_PLAIN, MEMORY_ALLOC, MEMORY_REGISTER, MEMORY_ODD } memory_kind;

typedef struct buffer {
    void *data;
    size_t count;
    gw_dtype dtype;
    memory_kind memory;
} buffer;

/* plain, alloc, register, or odd: plain, and aligned only to an element. */
memory_kind memory_named(const char *name);

buffer buffer_new(memory_kind memory, gw_dtype dtype, size_t count);
void buffer_free(buffer *b);

/* Unmaps it, and maps fresh pages at the same address. */
void buffer_remap(buffer *b);

/* `pattern` is a number, "vary" or "noise"; harness/reference.py computes the same. */
void buffer_fill(const buffer *b, const char *pattern, uint64_t step, uint64_t seed);

/* Reports the range and digest of the values and, if `whole`, a file that holds them as fp32. */
void buffer_dump(const buffer *b, const char *label, uint64_t step, bool whole);

/* ---- verbs_tensor.c ---- */

struct tensor {
    char name[64];
    gw_tensor *handle;
    buffer grad, values;
    uint64_t seed, next_step;
};

struct tensor *subject_tensor(statement *s);

/* The step that the named tensor's next gradient is made for. */
uint64_t next_step(const char *name);

#endif
