#include "tests/sim/rows.h"

#include <inttypes.h>
#include <math.h>

#include "server/optim/rows.h"
#include "server/store/bucket.h"
#include "tests/sim/ledger/weights.h"
#include "tests/sim/memory.h"
#include "tests/sim/plan.h"
#include "tests/sim/staleness.h"
#include "tests/sim/tally.h"
#include "tests/sim/world.h"

/* Trainers share IDS ids. Each also writes one of its own, which is its pid above OWN_IDS. */
enum {
    IDS = 10,
    OWN_IDS = 1 << 20,
    MOST_IN_BATCH = 2 * IDS,
    MAX_NODES = 1 << 18,
    MAX_PUSHES = 4096
};

typedef enum { SEEDED, WRITTEN, GRADIENT, SUM, VERSION } node_kind;

typedef struct node {
    node_kind kind;
    uint64_t id;
    sim_tag rest; /* of a sum, its earlier terms; of a version, the one before */
    sim_tag push; /* of a gradient, or of a sum's last term */
    sim_tag mean; /* of a version: a gradient or a sum */
    float weight; /* of a sum, what it was divided by */
    uint64_t step;
    float lr;
    bool seen; /* a version that a trainer or a checkpoint has had */
} node;

struct sim_rows_request {
    uint32_t tensor;
    const sim_process *trainer;
    uint64_t made, ended; /* in the order of all such events; `ended` is 0 until then */
    size_t count;
    uint64_t ids[MOST_IN_BATCH];

    /* Of a push. */
    float weight; /* 0 if it has a NaN */
    float lr;
    bool has_nan, complete, is_aborted;
    uint64_t step; /* GW_NO_STEP until it is known */
};

static node nodes[MAX_NODES];
static sim_rows_request *pushes[MAX_PUSHES];
static sim_tag node_count, push_count;
static uint32_t unfinished_writes;
static uint64_t events, shared_ids[IDS];

static struct {
    sim_tag rows[IDS];
    bool buckets[GW_BUCKETS];
} saved[SIM_MAX_TENSORS];

static sim_tag restored[SIM_MAX_TENSORS][IDS]; /* 0 for an id that had no row */

/* The ids fall into few buckets, so that some share one. */
void sim_rows_begin(void)
{
    node_count = push_count = 1;
    events = unfinished_writes = 0;
    memset(restored, 0, sizeof restored);
    shared_ids[0] = 0;
    shared_ids[1] = UINT64_MAX;
    for (uint64_t i = 2, id = 1; i < IDS; id++)
        if (gw_hash_bucket(gw_id_hash(id)) % 51 == 0)
            shared_ids[i++] = id;
}

/* ---- Nodes ---- */

static void write_row(float *row, uint32_t width, node added)
{
    SIM_REQUIRE(node_count < MAX_NODES, "the job is too long for the ledger");
    nodes[node_count] = added;
    for (uint32_t i = 0; i < width; i++)
        row[i] = (float)node_count;
    node_count++;
}

static sim_tag read_row(const float *row, uint32_t width)
{
    SIM_REQUIRE(row[0] >= 1 && row[0] < (float)node_count, "a row is invented");
    for (uint32_t i = 1; i < width; i++)
        SIM_REQUIRE(row[i] == row[0], "a row is torn");
    return (sim_tag)row[0];
}

static uint32_t width_of(uint32_t tensor)
{
    return gw_table_width(&plan.tensors[tensor].spec);
}

/* ---- In place of the arithmetic ---- */

void gw_row_seed(const gw_sparse_options *options, uint64_t id, uint32_t width, float *values)
{
    (void)options;
    write_row(values, width, (node){.kind = SEEDED, .id = id});
}

void gw_row_accumulate(float *sum, const float *from, float weight, uint32_t width)
{
    const node *term = &nodes[read_row(from, width)];
    sim_tag rest = sum[0] == 0 ? 0 : read_row(sum, width);
    SIM_REQUIRE(term->kind == GRADIENT && pushes[term->push]->weight == weight,
                "a sum of rows has a term that is no gradient, or has another's weight");
    SIM_REQUIRE(
        !rest || (nodes[rest].id == term->id && pushes[nodes[rest].push]->trainer->session->rank <
                                                    pushes[term->push]->trainer->session->rank),
        "a sum of rows mixes ids, or is not in rank order");
    write_row(sum, width, (node){.kind = SUM, .id = term->id, .rest = rest, .push = term->push});
}

void gw_rows_divide(float *sums, float weight, size_t count)
{
    for (size_t i = 0; i < count; i++)
        nodes[read_row(sums + i, 1)].weight = weight;
}

static bool update(const gw_row_optimizer *rule, const float *grad, float *row)
{
    sim_tag before = read_row(row, rule->width), mean = read_row(grad, rule->width);
    SIM_REQUIRE(nodes[before].id == nodes[mean].id, "a gradient went to the wrong row");
    write_row(row, rule->width,
              (node){.kind = VERSION,
                     .id = nodes[before].id,
                     .rest = before,
                     .mean = mean,
                     .step = (uint64_t)rule->rate,
                     .lr = rule->gains[0]});
    tally.row_updates++;
    return true;
}

gw_row_optimizer gw_row_optimizer_for(const gw_options *options, uint32_t width, uint64_t step,
                                      uint64_t updates)
{
    (void)updates;
    return (gw_row_optimizer){
        .update = update, .width = width, .rate = (float)step, .gains = {(float)options->hyper.lr}};
}

/* ---- Versions ---- */

static unsigned times_in(sim_tag version, sim_tag push)
{
    unsigned times = 0;
    for (; nodes[version].kind == VERSION; version = nodes[version].rest)
        for (sim_tag term = nodes[version].mean; term; term = nodes[term].rest)
            times += nodes[term].push == push;
    return times;
}

static bool names(const sim_rows_request *request, uint64_t id)
{
    for (size_t i = 0; i < request->count; i++)
        if (request->ids[i] == id)
            return true;
    return false;
}

bool sim_row_has(sim_tag version, sim_tag gradient)
{
    const sim_rows_request *push = pushes[gradient];
    return push->weight == 0 || !names(push, nodes[version].id) || times_in(version, gradient);
}

static void note_step(sim_rows_request *push, uint64_t step)
{
    SIM_REQUIRE(sim_is_async(push->tensor) || push->step == GW_NO_STEP || push->step == step,
                "a push of %s to a table is in steps %" PRIu64 " and %" PRIu64,
                push->trainer->log.who, push->step, step);
    push->step = step;
}

/* Checks the chain of versions behind a row that someone has read, and which is therefore final. */
static void check_history(uint32_t tensor, uint64_t id, sim_tag latest)
{
    SIM_REQUIRE(nodes[latest].id == id && nodes[latest].kind != GRADIENT &&
                    nodes[latest].kind != SUM,
                "id %" PRIu64 " of table %u holds something else than its row", id, tensor);
    node *v = &nodes[latest];
    for (; v->kind == VERSION; v = &nodes[v->rest]) {
        SIM_REQUIRE(v->step >= plan.tensors[tensor].first_step,
                    "table %u is behind the step that it was restored at", tensor);
        SIM_REQUIRE(nodes[v->rest].kind != VERSION || nodes[v->rest].step < v->step,
                    "a row of table %u changes twice in step %" PRIu64, tensor, v->step);
        SIM_REQUIRE(!sim_is_async(tensor) || !nodes[v->mean].rest,
                    "an asynchronous step of table %u is more than one push", tensor);
        for (sim_tag term = v->mean; term; term = nodes[term].rest) {
            sim_rows_request *push = pushes[nodes[term].push];
            SIM_REQUIRE(push->tensor == tensor && push->weight > 0 && !push->is_aborted,
                        "table %u has a push of %s that should not count", tensor,
                        push->trainer->log.who);
            SIM_REQUIRE(times_in(latest, nodes[term].push) == 1,
                        "a push of %s counts twice in table %u", push->trainer->log.who, tensor);
            SIM_REQUIRE(push->lr == v->lr, "a step of table %u has lr=%g, and %s asked for %g",
                        tensor, v->lr, push->trainer->log.who, push->lr);
            note_step(push, v->step);
        }
        v->seen = true;
    }
    for (size_t i = 0; i < IDS; i++)
        SIM_REQUIRE(shared_ids[i] != id || !restored[tensor][i] || v == &nodes[restored[tensor][i]],
                    "table %u has lost a row that it was restored with", tensor);
}

static sim_fate fate_in(const node *version, sim_tag push)
{
    for (sim_tag term = version->mean; term; term = nodes[term].rest)
        if (nodes[term].push == push)
            return SIM_COUNTED;
    if (sim_is_async(pushes[push]->tensor) || pushes[push]->is_aborted ||
        (pushes[push]->step != version->step && pushes[push]->step != GW_NO_STEP))
        return SIM_ABORTED;
    return pushes[push]->complete ? SIM_COUNTED : SIM_UNKNOWN;
}

static void check_weight(const node *version)
{
    const node *mean = &nodes[version->mean];
    const sim_rows_request *last = pushes[mean->push];
    float divisor = mean->kind == SUM ? mean->weight : last->weight;
    sim_weights weights = {0};
    for (sim_tag i = 1; i < push_count; i++)
        if (pushes[i]->tensor == last->tensor)
            sim_weights_add(&weights, pushes[i]->weight, fate_in(version, i));
    SIM_REQUIRE(sim_weights_allow(&weights, divisor),
                "step %" PRIu64 " of table %u has a weight of %g, not %g", version->step,
                last->tensor, divisor, weights.certain);
}

void sim_rows_end(void)
{
    for (const node *n = nodes + 1; n < nodes + node_count; n++)
        if (n->seen)
            check_weight(n);
}

/* ---- Requests ---- */

/* A repeat of an id adds zeros. */
static void give_gradient(sim_rows_request *push, gw_op *op, sim_tag tag)
{
    uint32_t width = width_of(push->tensor);
    op->weight = sim_one_in(plan.oddity_odds) ? 0 : (double)sim_between(1, 4);
    if (push->count || sim_one_in(2))
        op->in = sim_memory_new(push->count * width * sizeof(float));
    float *rows = op->in.data;
    for (size_t i = 0; i < push->count; i++) {
        size_t first = 0;
        while (push->ids[first] != push->ids[i])
            first++;
        if (first == i)
            write_row(rows + i * width, width,
                      (node){.kind = GRADIENT, .id = push->ids[i], .push = tag});
    }
    push->has_nan = push->count && sim_one_in(plan.oddity_odds);
    if (push->has_nan)
        rows[sim_below(push->count * width)] = NAN;
    push->weight = push->has_nan ? 0 : (float)op->weight;
    push->step = GW_NO_STEP;
    push->lr = (float)sim_lr_of(op, push->tensor);
}

static void draw_ids(sim_rows_request *request, gw_op_kind kind)
{
    uint64_t own = OWN_IDS + request->trainer->identity.pid;
    if (kind == GW_OP_STORE || (kind == GW_OP_PULL && sim_one_in(2)))
        request->ids[request->count++] = own;
    if (kind == GW_OP_STORE)
        return;
    for (size_t i = 0, all = kind == GW_OP_PULL && sim_one_in(2) ? IDS : 0; i < all; i++)
        request->ids[request->count++] = shared_ids[i];
    for (uint64_t more = sim_below(IDS); more; more--)
        request->ids[request->count++] = shared_ids[sim_below(IDS)];
}

sim_rows_request *sim_rows_prepare(gw_op *op, uint32_t tensor, const sim_process *trainer,
                                   sim_tag *gradient)
{
    sim_rows_request *request = SIM_NEW(sim_rows_request);
    uint32_t width = width_of(tensor);
    *request = (sim_rows_request){.tensor = tensor, .trainer = trainer, .made = ++events};
    draw_ids(request, op->kind);
    op->ids = request->ids;
    op->id_count = request->count;
    if (op->kind == GW_OP_PUSH) {
        SIM_REQUIRE(push_count < MAX_PUSHES, "the job is too long for the ledger");
        pushes[ *gradient = push_count++] = request;
        give_gradient(request, op, *gradient);
    } else if (op->kind == GW_OP_PULL) {
        op->plane = sim_one_in(4) ? GW_ROWS_PEEK : GW_ROWS_PULL;
        op->out = sim_memory_new(request->count * width * sizeof(float));
    } else {
        unfinished_writes++;
        op->plane = GW_ROWS_WRITE;
        op->in = sim_memory_new(width * sizeof(float));
        write_row(op->in.data, width, (node){.kind = WRITTEN, .id = request->ids[0]});
    }
    return request;
}

static void check_push(sim_rows_request *push, const gw_op *op)
{
    bool late = op->tensor->result.missed, quorum = op->tensor->spec.options.quorum;
    SIM_REQUIRE(!late || quorum, "a push of %s missed a step of a table that has no quorum",
                push->trainer->log.who);
    SIM_REQUIRE(push->has_nan == (op->status == GW_ERR_NONFINITE),
                "%s was told wrongly whether its rows had a NaN", push->trainer->log.who);
    note_step(push, op->tensor->pushed - 1);
    push->complete = !op->status;
    push->is_aborted = op->tensor->result.missed == GW_BUCKETS;
    tally.late_row_pushes += late;
}

static void check_row(const sim_rows_request *lookup, uint64_t id, sim_tag version, uint64_t step)
{
    check_history(lookup->tensor, id, version);
    SIM_REQUIRE(id < OWN_IDS || id == UINT64_MAX || nodes[version].kind == WRITTEN,
                "the row that %s wrote is gone", lookup->trainer->log.who);
    for (sim_tag i = 1; i < push_count; i++) {
        const sim_rows_request *push = pushes[i];
        bool own = push->trainer == lookup->trainer;
        bool due =
            own || push->ended < lookup->made || (!sim_is_async(push->tensor) && push->step < step);
        if (push->tensor != lookup->tensor)
            continue;
        SIM_REQUIRE(!push->complete || !due || sim_row_has(version, i),
                    "%s pulled a row of table %u without a completed push of %s",
                    lookup->trainer->log.who, push->tensor, push->trainer->log.who);
        SIM_REQUIRE(!own || push->made < lookup->made || !times_in(version, i),
                    "a lookup of %s saw its later push", lookup->trainer->log.who);
    }
}

void sim_rows_check(sim_rows_request *request, const gw_op *op, const sim_progress *progress)
{
    uint32_t tensor = request->tensor, width = width_of(tensor);
    request->ended = ++events;
    unfinished_writes -= op->kind == GW_OP_STORE && !op->status;
    if (op->kind == GW_OP_PUSH)
        check_push(request, op);
    for (size_t i = 0; op->kind == GW_OP_PULL && i < request->count; i++) {
        sim_tag version = read_row((const float *)op->out.data + i * width, width);
        check_row(request, request->ids[i], version, op->tensor->step);
        if (sim_is_async(tensor))
            sim_check_staleness(progress, tensor, 0, version);
        tally.pulled_rows++;
    }
}

/* ---- Checkpoints ---- */

bool sim_rows_write_was_cut_off(void)
{
    return unfinished_writes;
}

void sim_rows_note_save(void)
{
    memset(saved, 0, sizeof saved);
}

void sim_rows_note_bucket(uint32_t tensor, const gw_ckpt_chunk *chunk)
{
    gw_record_format format = gw_record_format_of(&plan.tensors[tensor].spec);
    const gw_held_records *rows = &chunk->bucket->sets[GW_SET_ROWS];
    SIM_REQUIRE(!saved[tensor].buckets[chunk->index], "a checkpoint has a bucket twice");
    saved[tensor].buckets[chunk->index] = true;
    for (const gw_bytes *page = rows->pages; page < rows->pages + rows->page_count; page++) {
        for (size_t at = 0; at < page->size; at += format.sizes[GW_SET_ROWS]) {
            const char *record = (const char *)page->data + at;
            for (size_t i = 0; i < IDS; i++)
                if (gw_record_id(record) == shared_ids[i])
                    saved[tensor].rows[i] =
                        read_row((const float *)(const void *)(record + format.body), format.width);
        }
    }
}

static void check_saved_row(uint32_t tensor, uint64_t id, sim_tag version, uint64_t step)
{
    check_history(tensor, id, version);
    if (sim_is_async(tensor)) {
        sim_check_saved(tensor, 0, version);
        return;
    }
    SIM_REQUIRE(nodes[version].kind != VERSION || nodes[version].step < step,
                "the checkpoint of step %" PRIu64 " has a later row of table %u", step, tensor);
    for (sim_tag i = 1; i < push_count; i++)
        SIM_REQUIRE(pushes[i]->tensor != tensor || !pushes[i]->complete ||
                        pushes[i]->step >= step || sim_row_has(version, i),
                    "the checkpoint of step %" PRIu64 " lacks a push to table %u", step, tensor);
}

void sim_rows_check_saved(uint32_t tensor, uint64_t step)
{
    for (size_t bucket = 0; bucket < GW_BUCKETS; bucket++)
        SIM_REQUIRE(saved[tensor].buckets[bucket], "a checkpoint lacks bucket %zu of table %u",
                    bucket, tensor);
    for (size_t i = 0; i < IDS; i++) {
        float seeded;
        gw_row_seed(NULL, shared_ids[i], 1, &seeded);
        sim_tag version = saved[tensor].rows[i];
        check_saved_row(tensor, shared_ids[i], version ? version : read_row(&seeded, 1), step);
        tally.saved_rows += version != 0;
    }
}

/* ---- Restores ---- */

uint32_t sim_rows_saved(uint32_t tensor)
{
    uint32_t ids = 0;
    for (uint32_t i = 0; i < IDS; i++)
        ids |= (uint32_t)(saved[tensor].rows[i] != 0) << i;
    return ids;
}

void sim_rows_restore(uint32_t tensor, uint32_t ids)
{
    for (uint32_t i = 0; i < IDS; i++) {
        float row;
        if (!(ids >> i & 1))
            continue;
        write_row(&row, 1, (node){.kind = WRITTEN, .id = shared_ids[i]});
        restored[tensor][i] = read_row(&row, 1);
        tally.restored_rows++;
    }
}

gw_status sim_rows_read_bucket(uint32_t tensor, uint32_t bucket, gw_bucket_reader *reader,
                               gw_error *err)
{
    gw_record_format format = gw_record_format_of(&plan.tensors[tensor].spec);
    size_t size = format.sizes[GW_SET_ROWS], count = 0;
    char *records = NULL;
    for (uint32_t i = 0; i < IDS; i++) {
        if (!restored[tensor][i] || gw_hash_bucket(gw_id_hash(shared_ids[i])) != bucket)
            continue;
        records = records ? records : sim_alloc(IDS * size);
        char *record = memcpy(records + count++ * size, &shared_ids[i], sizeof *shared_ids);
        for (uint32_t column = 0; column < format.width; column++)
            ((float *)(void *)(record + format.body))[column] = (float)restored[tensor][i];
    }
    reader->step = plan.tensors[tensor].first_step;
    reader->counts[GW_SET_ROWS] = count;
    return count ? reader->take(reader, GW_SET_ROWS, (gw_bytes){records, (uint32_t)(count * size)},
                                err)
                 : GW_OK;
}
