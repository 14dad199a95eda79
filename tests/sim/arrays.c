#include "tests/sim/arrays.h"

#include <stdlib.h>

#include "tests/sim/memory.h"
#include "tests/sim/plan.h"
#include "tests/sim/tally.h"
#include "tests/sim/world.h"

enum { NAMES = 2, MOST_CHUNKS = 3, CALLS = 12, MAX_WRITES = 256 };

static const char *const names[NAMES] = {"array0", "array1"};

/* A put fills its array with its place in the list. With no elements, it is a removal. */
typedef struct write {
    uint64_t begun, ended; /* by `clock` */
    uint64_t elements;
} write;

typedef struct history {
    write writes[MAX_WRITES]; /* the first stands for the start of the job */
    uint32_t count;
    uint32_t saved;          /* the write that the checkpoint under way has, */
    uint64_t saved_elements; /* and how much of it */
} history;

static struct {
    bool used;
    uint64_t clock, save_begun;
    history of[NAMES];
} arrays;

typedef struct caller {
    sim_process *process;
    gw_trainer *core;
    sim_event next;
    uint32_t calls;
    gw_op op;
    gw_handle base;
    history *history;
    write *write;
    uint64_t begun;
} caller;

void sim_arrays_begin(void)
{
    memset(&arrays, 0, sizeof arrays);
    arrays.used = !plan.large && !plan.rounds && sim_one_in(4);
    for (history *h = arrays.of; h < arrays.of + NAMES; h++)
        h->count = 1;
}

uint64_t sim_arrays_allowance(void)
{
    uint64_t holders = NAMES + gw_rank_count(&plan.settings);
    return arrays.used ? holders * MOST_CHUNKS * plan.settings.job.chunk_size : 0;
}

/* ---- What may be read ---- */

/* Whether no write lies wholly between this one and a read that began at `since`. */
static bool is_current(const history *h, const write *w, uint64_t since)
{
    for (const write *later = h->writes; later < h->writes + h->count; later++)
        if (later->begun > w->ended && later->ended < since)
            return false;
    return true;
}

static void check_size(const history *h, uint64_t elements, uint64_t since)
{
    for (const write *w = h->writes; w < h->writes + h->count; w++)
        if (w->elements == elements && is_current(h, w, since))
            return;
    sim_violation("an array has %u elements, as no current write has", (unsigned)elements);
}

static void check_put(const history *h, uint32_t put, uint64_t elements, uint64_t since)
{
    SIM_REQUIRE(put < h->count && h->writes[put].elements == elements,
                "an array has a part of put %u", put);
    SIM_REQUIRE(is_current(h, &h->writes[put], since), "an array has put %u, which was replaced",
                put);
}

static uint32_t put_in(const uint32_t *data, uint64_t elements)
{
    for (uint64_t i = 0; i < elements; i++)
        SIM_REQUIRE(data[i] == data[0], "an array mixes puts %u and %u", data[0], data[i]);
    return data[0];
}

/* ---- Trainers ---- */

static void check_call(caller *c)
{
    const gw_op *op = &c->op;
    uint64_t elements = c->base.spec.shape[0];
    if (c->write && !op->status) {
        c->write->ended = ++arrays.clock;
        tally.array_writes++;
    } else if (!op->status) {
        check_put(c->history, put_in(op->out.data, elements), elements, c->begun);
        tally.array_reads++;
    } else {
        SIM_REQUIRE(!c->write && (op->status == GW_ERR_NO_VALUES || op->status == GW_ERR_MISMATCH),
                    "a call by name of %s failed: %s", c->process->log.who, op->failure);
        check_size(c->history, op->status == GW_ERR_MISMATCH ? elements : 0, c->begun);
    }
}

static void on_done(gw_op *op)
{
    caller *c = GW_OWNER(op, caller, op);
    sim_trace("%s finished its call by name: status %d", c->process->log.who, op->status);
    if (!c->core->failure.status) {
        check_call(c);
        sim_after(&c->next, sim_below(4 * plan.think));
    }
    sim_memory_free(op->in, "an array that was put");
    sim_memory_free(op->out, "an array that was read");
    free(op->failure);
}

/* Most puts keep the size, so that arrays of one chunk are overwritten under a lease. */
static uint64_t draw_elements(const history *h)
{
    uint64_t chunk = gw_chunk_elements(&plan.settings), last = h->writes[h->count - 1].elements;
    if (last && !sim_one_in(3))
        return last;
    return sim_between(1, sim_one_in(2) ? chunk : MOST_CHUNKS * chunk);
}

static void prepare_write(caller *c, uint64_t elements)
{
    uint32_t number = c->history->count++;
    c->write = &c->history->writes[number];
    *c->write = (write){c->begun, SIM_NEVER, sim_one_in(8) ? 0 : elements};
    c->op.plane = c->write->elements ? GW_ARRAY_PUT : GW_ARRAY_REMOVE;
    c->op.in = sim_memory_new(c->op.number);
    uint32_t *data = c->op.in.data;
    for (uint64_t i = 0; data && i < elements; i++)
        data[i] = number;
}

static void make_call(sim_event *event)
{
    caller *c = GW_OWNER(event, caller, next);
    uint32_t name = (uint32_t)sim_below(NAMES);
    if (c->calls++ == CALLS)
        return;
    c->history = &arrays.of[name];
    c->write = NULL;
    c->begun = ++arrays.clock;
    uint64_t elements = draw_elements(c->history);
    c->base.spec = (gw_spec){.name = names[name], .dtype = GW_U32, .ndim = 1, .shape = {elements}};
    gw_spec_set_stored(&c->base.spec);
    c->op = (gw_op){.kind = GW_OP_BY_NAME,
                    .tensor = &c->base,
                    .plane = GW_ARRAY_GET,
                    .number = elements * sizeof(uint32_t),
                    .done = on_done};
    if (c->history->count < MAX_WRITES && sim_one_in(2))
        prepare_write(c, elements);
    else
        c->op.out = sim_memory_new(c->op.number);
    sim_trace("%s calls verb %u on %s, with %u elements", c->process->log.who, c->op.plane,
              names[name], (unsigned)elements);
    gw_trainer_submit(c->core, &c->op);
}

void sim_arrays_start(sim_process *process, gw_trainer *core)
{
    if (!arrays.used)
        return;
    caller *c = SIM_NEW(caller);
    *c = (caller){.process = process, .core = core, .next = {make_call, process, false}};
    sim_after(&c->next, sim_below(plan.think));
}

/* ---- Checkpoints ---- */

static history *history_of(const gw_spec *array)
{
    return &arrays.of[strcmp(array->name, names[0]) != 0];
}

void sim_arrays_note_save(void)
{
    arrays.save_begun = ++arrays.clock;
    for (history *h = arrays.of; h < arrays.of + NAMES; h++)
        h->saved_elements = 0;
}

void sim_arrays_note_chunk(const gw_spec *array, const gw_ckpt_chunk *chunk)
{
    history *h = history_of(array);
    gw_layout layout = gw_layout_of(array, gw_chunk_elements(&plan.settings));
    uint32_t elements = gw_chunk_length(&layout, chunk->index);
    uint32_t put = put_in(chunk->planes[GW_PLANE_VALUES], elements);
    SIM_REQUIRE(!h->saved_elements || h->saved == put, "a checkpoint mixes two puts");
    h->saved = put;
    h->saved_elements += elements;
}

const gw_manifest *sim_arrays_check_saved(const gw_manifest *manifest)
{
    static gw_ckpt_tensor tensors[SIM_MAX_TENSORS];
    static gw_manifest rest;
    uint64_t listed[NAMES] = {0};
    rest = *manifest;
    rest.tensors = tensors;
    rest.tensor_count = 0;
    for (size_t i = 0; i < manifest->tensor_count; i++) {
        const gw_spec *spec = &manifest->tensors[i].spec;
        if (spec->stored)
            listed[history_of(spec) - arrays.of] += spec->shape[0];
        else
            tensors[rest.tensor_count++] = manifest->tensors[i];
    }
    for (size_t name = 0; name < NAMES; name++) {
        const history *h = &arrays.of[name];
        SIM_REQUIRE(listed[name] == h->saved_elements, "a checkpoint lacks a part of an array");
        if (listed[name])
            check_put(h, h->saved, listed[name], arrays.save_begun);
        else
            check_size(h, 0, arrays.save_begun);
        tally.saved_arrays += listed[name] > 0;
    }
    return &rest;
}
