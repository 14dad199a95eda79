/*
 * Verbs whose subject is a table. `batch=NAME` is the file NAME.RANK.STEP if there is one, or else
 * NAME: ids, and then a row for each. harness/tables.py writes them. STEP counts pushes from the
 * last pull's gw_step(), or with own=1 only this process's pushes.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "trainer.h"

typedef struct tensor tensor;

typedef struct batch {
    size_t count;
    uint64_t *ids;
    float *rows;
} batch;

static batch read_batch(statement *s, const tensor *t)
{
    const char *name = option(s, "batch", "batch");
    char path[256];
    struct stat info;
    snprintf(path, sizeof path, "%s.%d.%" PRIu64, name, script_rank(), t->next_step);
    FILE *file = fopen(path, "rb");
    file = file ? file : fopen(name, "rb");
    if (!file || fstat(fileno(file), &info))
        script_error("there is no batch %s", path);
    size_t bytes = (size_t)info.st_size;
    batch b = {.count = bytes / (sizeof(uint64_t) + t->values.count * sizeof(float)),
               .ids = malloc(bytes + 1)};
    if (!b.ids || fread(b.ids, 1, bytes, file) != bytes)
        script_error("cannot read the batch %s", path);
    fclose(file);
    b.rows = (float *)(void *)(b.ids + b.count);
    return b;
}

/* With `ahead`, makes that push before it waits for the lookup. */
static gw_status look_up(statement *s, tensor *t, const batch *b, bool peek)
{
    gw_request *request = NULL;
    bool ahead = count_option(s, "ahead", 0);
    gw_status status = (peek ? gw_peek_rows : gw_pull_rows)(t->handle, b->ids, b->count, b->rows,
                                                            ahead ? &request : NULL);
    if (status || !ahead)
        return status;
    batch pushed = read_batch(s, t);
    gw_status outcome = gw_push_rows(t->handle, pushed.ids, pushed.count, pushed.rows, 1, NULL);
    free(pushed.ids);
    status = gw_wait(request);
    return status ? status : outcome;
}

static void pull_or_peek(statement *s, bool peek)
{
    tensor *t = subject_tensor(s);
    batch b = read_batch(s, t);
    const char *label = option(s, "as", NULL);
    outcome(s, look_up(s, t, &b, peek));
    if (label)
        buffer_dump(&(buffer){b.rows, b.count * t->values.count, GW_F32, MEMORY_PLAIN}, label,
                    gw_step(t->handle), true);
    if (!count_option(s, "own", 0))
        t->next_step = gw_step(t->handle);
    free(b.ids);
}

/* pull_rows T [batch=batch] [as=LABEL] [ahead=1] [own=1]: with a label, dumps the rows. */
static void do_pull_rows(statement *s)
{
    pull_or_peek(s, false);
}

static void do_peek_rows(statement *s)
{
    pull_or_peek(s, true);
}

/* push_rows T [batch=batch] [weight=1] [null=1] */
static void do_push_rows(statement *s)
{
    tensor *t = subject_tensor(s);
    batch b = count_option(s, "null", 0) ? (batch){0} : read_batch(s, t);
    t->next_step++;
    outcome(s, gw_push_rows(t->handle, b.ids, count_option(s, "count", b.count), b.rows,
                            to_real(option(s, "weight", "1")), NULL));
    free(b.ids);
}

/* write_rows T [batch=batch] */
static void do_write_rows(statement *s)
{
    tensor *t = subject_tensor(s);
    batch b = read_batch(s, t);
    outcome(s, gw_write_rows(t->handle, b.ids, b.count, b.rows));
    free(b.ids);
}

/* count_rows T: reports "rows", with their number as its text. */
static void do_count_rows(statement *s)
{
    uint64_t count;
    char text[32];
    if (!outcome(s, gw_count_rows(subject_tensor(s)->handle, &count)))
        return;
    snprintf(text, sizeof text, "%" PRIu64, count);
    report("rows", text, "");
}

const verb table_verbs[] = {
    {"pull_rows", do_pull_rows},   {"peek_rows", do_peek_rows},   {"push_rows", do_push_rows},
    {"write_rows", do_write_rows}, {"count_rows", do_count_rows}, {0},
};
