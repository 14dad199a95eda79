/* Verbs whose subject is a tensor. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/numbers.h"
#include "trainer.h"

enum { MAX_TENSORS = 1024, MAX_REQUESTS = 4096, MAX_DIMS = 32, INITIAL_VALUES_STEP = 999 };

typedef struct tensor tensor;

typedef struct request {
    gw_request *handle;
    buffer grad;
} request;

static tensor tensors[MAX_TENSORS];
static request requests[MAX_REQUESTS];
static size_t tensor_count, request_count;

static tensor *named(const char *name)
{
    for (size_t i = tensor_count; i--;)
        if (strcmp(tensors[i].name, name) == 0)
            return &tensors[i];
    script_error("there is no tensor '%s'", name);
}

tensor *subject_tensor(statement *s)
{
    return named(subject(s, NULL));
}

uint64_t next_step(const char *name)
{
    return named(name)->next_step;
}

static gw_dtype dtype_named(const char *name)
{
    for (gw_dtype dtype = GW_F32; dtype <= GW_BF16; dtype++)
        if (strcmp(name, gw_dtype_name(dtype)) == 0)
            return dtype;
    script_error("there is no type '%s'", name);
}

static size_t read_shape(const char *text, uint64_t shape[MAX_DIMS], size_t *elements)
{
    size_t ndim = 0;
    *elements = 1;
    for (char *end; *text && ndim < MAX_DIMS; text = end + (*end == 'x')) {
        shape[ndim] = strtoull(text, &end, 10);
        *elements *= shape[ndim++];
    }
    return ndim;
}

/*
 * declare T [shape=13x1] [type=fp32] [settings='rule=sgd lr=1'] [memory=plain] [seed=0]
 * [name=NAME]: the job knows it by NAME, by default T. Patterns differ with the seed.
 * [table=1]: it is a table, whose rows have that shape.
 * SYSTEM_TEST_MEMORY replaces the default memory, except on rank 1.
 */
static void do_declare(statement *s)
{
    uint64_t shape[MAX_DIMS];
    size_t elements, ndim = read_shape(option(s, "shape", "100"), shape, &elements);
    gw_dtype dtype = dtype_named(option(s, "type", "fp32"));
    const char *usual = getenv("SYSTEM_TEST_MEMORY");
    memory_kind memory =
        memory_named(option(s, "memory", usual && script_rank() != 1 ? usual : "plain"));
    tensor t = {.seed = count_option(s, "seed", 0)};
    snprintf(t.name, sizeof t.name, "%s", subject(s, NULL));
    const char *name = option(s, "name", t.name);
    const char *settings = option(s, "settings", "rule=sgd lr=1");
    if (!outcome(s, count_option(s, "table", 0)
                        ? gw_declare_table(client, name, elements, settings, &t.handle)
                        : gw_declare(client, name, dtype, ndim, shape, settings, &t.handle)))
        return;
    if (tensor_count == MAX_TENSORS)
        script_error("too many tensors");
    t.grad = buffer_new(memory, dtype, elements);
    t.values = buffer_new(memory, dtype, elements);
    tensors[tensor_count++] = t;
}

/* init T [values=0]: a pattern is that of step 999. */
static void do_init(statement *s)
{
    tensor *t = subject_tensor(s);
    buffer_fill(&t->values, option(s, "values", "0"), INITIAL_VALUES_STEP, t->seed);
    if (outcome(s, gw_init(t->handle, t->values.data)))
        t->next_step = gw_step(t->handle);
}

static request *new_request(statement *s)
{
    if (!count_option(s, "async", 0))
        return NULL;
    if (request_count == MAX_REQUESTS)
        script_error("too many requests");
    requests[request_count] = (request){0};
    return &requests[request_count++];
}

static void fill_and_poke(statement *s, const buffer *b, const char *pattern, uint64_t step,
                          uint64_t seed)
{
    const char *poke = option(s, "poke", NULL), *with = option(s, "with", "nan");
    if (strcmp(pattern, "keep") != 0)
        buffer_fill(b, pattern, step, seed);
    if (poke && *poke)
        gw_element_set(b->dtype, b->data, to_count(poke), (float)to_real(with));
}

/* A request gets a buffer of its own, so that several can be unfinished on one tensor. */
static const void *make_gradient(statement *s, tensor *t, request *r)
{
    const char *pattern = option(s, "grad", "1,2,6");
    uint64_t step = count_option(s, "step", t->next_step++);
    const buffer *b = count_option(s, "in_place", 0) ? &t->values : r ? &r->grad : &t->grad;
    if (strcmp(pattern, "null") == 0)
        return NULL;
    if (r && b == &r->grad)
        r->grad = buffer_new(t->grad.memory, t->grad.dtype, t->grad.count);
    fill_and_poke(s, b, pattern, step, t->seed);
    return b->data;
}

/*
 * push T [grad=1,2,6] [weight=1] [async=1] [in_place=1] [step=N] [poke=INDEX [with=nan]]
 * `grad` is a pattern, "null", or "keep" for what the buffer holds. A pattern's step counts pushes
 * from the last blocking pull's gw_step().
 */
static void do_push(statement *s)
{
    tensor *t = subject_tensor(s);
    request *r = new_request(s);
    const void *grad = make_gradient(s, t, r);
    outcome(s, gw_push(t->handle, grad, to_real(option(s, "weight", "1")), r ? &r->handle : NULL));
}

/* exchange T, with the options of push */
static void do_exchange(statement *s)
{
    tensor *t = subject_tensor(s);
    request *r = new_request(s);
    const void *grad = make_gradient(s, t, r);
    gw_status status = gw_exchange(t->handle, grad, to_real(option(s, "weight", "1")),
                                   t->values.data, r ? &r->handle : NULL);
    outcome(s, status);
    if (!r && (status == GW_OK || status == GW_ERR_LATE))
        t->next_step = gw_step(t->handle);
}

/* stage T, with the options of push */
static void do_stage(statement *s)
{
    tensor *t = subject_tensor(s);
    request *r = new_request(s);
    const void *grad = make_gradient(s, t, r);
    outcome(s, gw_stage(t->handle, grad, to_real(option(s, "weight", "1")), r ? &r->handle : NULL));
}

/* apply T [scale=1] [async=1] */
static void do_apply(statement *s)
{
    tensor *t = subject_tensor(s);
    request *r = new_request(s);
    outcome(s, gw_apply(t->handle, to_real(option(s, "scale", "1")), t->values.data,
                        r ? &r->handle : NULL));
}

static void do_discard(statement *s)
{
    outcome(s, gw_discard(subject_tensor(s)->handle, NULL));
}

/* pull_mean T [async=1]: into the buffer of values. */
static void do_pull_mean(statement *s)
{
    tensor *t = subject_tensor(s);
    request *r = new_request(s);
    outcome(s, gw_pull_mean(t->handle, t->values.data, r ? &r->handle : NULL));
}

/* replace_mean T, with the options of push but for its weight */
static void do_replace_mean(statement *s)
{
    tensor *t = subject_tensor(s);
    request *r = new_request(s);
    t->next_step--;
    outcome(s, gw_replace_mean(t->handle, make_gradient(s, t, r), r ? &r->handle : NULL));
}

/* has_mean T: reports "has_mean", with "yes" or "no". */
static void do_has_mean(statement *s)
{
    report("has_mean", gw_has_mean(subject_tensor(s)->handle) ? "yes" : "no", "");
}

/* write T [values=keep] [poke=INDEX [with=nan]] [async=1]: if it blocks, from its values. */
static void do_write(statement *s)
{
    tensor *t = subject_tensor(s);
    request *r = new_request(s);
    if (r)
        r->grad = buffer_new(t->values.memory, t->values.dtype, t->values.count);
    const buffer *b = r ? &r->grad : &t->values;
    fill_and_poke(s, b, option(s, "values", "keep"), INITIAL_VALUES_STEP, t->seed);
    outcome(s, gw_write(t->handle, b->data, r ? &r->handle : NULL));
}

/* norm T: reports "norm", with gw_grad_norm() as its text. */
static void do_norm(statement *s)
{
    char text[32];
    snprintf(text, sizeof text, "%.17g", gw_grad_norm(subject_tensor(s)->handle));
    report("norm", text, "");
}

/* get T setting=NAME [capacity=64]: reports "setting". */
static void do_get(statement *s)
{
    char text[64];
    if (outcome(s, gw_get(subject_tensor(s)->handle, option(s, "setting", ""), text,
                          count_option(s, "capacity", sizeof text))))
        report("setting", text, "");
}

/* pull T [async=1] */
static void do_pull(statement *s)
{
    tensor *t = subject_tensor(s);
    request *r = new_request(s);
    if (outcome(s, gw_pull(t->handle, t->values.data, r ? &r->handle : NULL)) && !r)
        t->next_step = gw_step(t->handle);
}

static gw_status poll_until_done(gw_request *handle)
{
    for (bool done = false;; usleep(1000)) {
        gw_status status = gw_test(handle, &done);
        if (done || status)
            return status;
    }
}

/* wait [poll=1]: for every request, oldest first; with poll, through gw_test(). */
static void do_wait(statement *s)
{
    bool poll = count_option(s, "poll", 0);
    option(s, "expect", NULL);
    for (request *r = requests; r < requests + request_count; r++) {
        if (r->handle)
            outcome(s, poll ? poll_until_done(r->handle) : gw_wait(r->handle));
        buffer_free(&r->grad);
    }
    request_count = 0;
}

/* test: one gw_test() of the newest request; reports "tested", with "done" or "unfinished". */
static void do_test(statement *s)
{
    bool done = false;
    if (!request_count)
        script_error("there is no request to test");
    outcome(s, gw_test(requests[request_count - 1].handle, &done));
    if (done)
        requests[request_count - 1].handle = NULL;
    report("tested", done ? "done" : "unfinished", "");
}

/* set T settings='lr=0.5' */
static void do_set(statement *s)
{
    outcome(s, gw_set(subject_tensor(s)->handle, option(s, "settings", "")));
}

static void do_drop(statement *s)
{
    tensor *t = subject_tensor(s);
    if (!outcome(s, gw_drop(t->handle)))
        return;
    buffer_free(&t->grad);
    buffer_free(&t->values);
    *t = (tensor){0};
}

/* dump T [as=LABEL] [file=0]: reports the values that last arrived. */
static void do_dump(statement *s)
{
    tensor *t = subject_tensor(s);
    buffer_dump(&t->values, option(s, "as", t->name), gw_step(t->handle),
                count_option(s, "file", 1));
}

/* fill T values=PATTERN: overwrites this trainer's copy of the values. */
static void do_fill(statement *s)
{
    tensor *t = subject_tensor(s);
    buffer_fill(&t->values, option(s, "values", "0"), INITIAL_VALUES_STEP, t->seed);
}

/* remap T: puts fresh pages under both of its buffers. */
static void do_remap(statement *s)
{
    tensor *t = subject_tensor(s);
    buffer_remap(&t->grad);
    buffer_remap(&t->values);
}

static buffer state_buffer(const tensor *t, const char *state)
{
    return buffer_new(t->values.memory, GW_F32, strcmp(state, "step") == 0 ? 1 : t->values.count);
}

/* read_state T state=NAME [as=LABEL]: dumps it, by default as NAME. */
static void do_read_state(statement *s)
{
    tensor *t = subject_tensor(s);
    const char *state = option(s, "state", ""), *label = option(s, "as", state);
    buffer b = state_buffer(t, state);
    if (outcome(s, gw_read_state(t->handle, state, b.data)))
        buffer_dump(&b, label, gw_step(t->handle), true);
    buffer_free(&b);
}

/* write_state T state=NAME values=PATTERN */
static void do_write_state(statement *s)
{
    tensor *t = subject_tensor(s);
    const char *state = option(s, "state", "");
    buffer b = state_buffer(t, state);
    buffer_fill(&b, option(s, "values", "0"), INITIAL_VALUES_STEP, t->seed);
    outcome(s, gw_write_state(t->handle, state, b.data));
    buffer_free(&b);
}

const verb tensor_verbs[] = {
    {"declare", do_declare},
    {"init", do_init},
    {"push", do_push},
    {"exchange", do_exchange},
    {"stage", do_stage},
    {"apply", do_apply},
    {"discard", do_discard},
    {"norm", do_norm},
    {"has_mean", do_has_mean},
    {"pull_mean", do_pull_mean},
    {"replace_mean", do_replace_mean},
    {"write", do_write},
    {"get", do_get},
    {"pull", do_pull},
    {"wait", do_wait},
    {"test", do_test},
    {"set", do_set},
    {"drop", do_drop},
    {"dump", do_dump},
    {"fill", do_fill},
    {"remap", do_remap},
    {"read_state", do_read_state},
    {"write_state", do_write_state},
    {0},
};
