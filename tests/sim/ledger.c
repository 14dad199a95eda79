#include "tests/sim/ledger.h"

#include <inttypes.h>
#include <math.h>

#include "tests/sim/cast.h"
#include "tests/sim/plan.h"
#include "tests/sim/staleness.h"
#include "tests/sim/tally.h"
#include "tests/sim/world.h"

/* An element is a finite float: these bits, then the mark, then the index. */
enum { FINITE = 0x40000000, INDEX_BITS = 10, MAX_MARKS = 1 << 19 };

typedef enum { FIRST_VALUES, GRADIENT, NULL_GRADIENT, PARTIAL_SUM, VERSION } record_kind;

typedef struct record {
    record_kind kind;
    uint32_t tensor;
    uint32_t rank; /* of a gradient, or of the last term of a sum */
    sim_mark rest; /* of a sum, its earlier terms; of a version, the one before */
    sim_mark term; /* of a sum; of a version, the last of its sum */
    float weight;  /* of a version: what NULL gradients added */
    uint64_t step; /* GW_NO_STEP until a gradient is known to have one */
    uint64_t nan_at;
    uint64_t counted; /* a bit for each chunk */
    bool completed;
    sim_mark twin;  /* of a sum, the version that it has led to; of a version, its sum */
    bool tentative; /* a version that only followers have, and that may yet be undone */
} record;

enum { MAX_CHUNKS = 64, MAX_STEPS = 1024 };

typedef struct history {
    sim_mark latest; /* 0 before the first update */
    uint64_t closed; /* steps that someone has been told are in it */
} history;

static record records[MAX_MARKS];
static sim_mark mark_count;
static sim_mark first_values[SIM_MAX_TENSORS];
static history histories[SIM_MAX_TENSORS][MAX_CHUNKS];
static double norms[SIM_MAX_TENSORS][MAX_STEPS]; /* 1 + each */

void sim_ledger_begin(void)
{
    mark_count = 1;
    memset(first_values, 0, sizeof first_values);
    memset(norms, 0, sizeof norms);
    memset(histories, 0, sizeof histories);
}

/* ---- Marks ---- */

static sim_mark add(record added)
{
    SIM_REQUIRE(mark_count < MAX_MARKS, "the job is too long for the ledger");
    records[mark_count] = added;
    return mark_count++;
}

static void write_marks(void *data, sim_mark mark, uint64_t first, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++)
        ((uint32_t *)data)[i] = FINITE | mark << INDEX_BITS | (uint32_t)(first + i);
}

static uint32_t first_index(const void *data)
{
    return *(const uint32_t *)data % (1U << INDEX_BITS);
}

static sim_mark read_marks(const void *data, uint64_t first, uint64_t count, const char *what)
{
    const uint32_t *words = data;
    sim_mark mark = (words[0] ^ FINITE) >> INDEX_BITS;
    SIM_REQUIRE(mark && mark < mark_count, "%s is invented", what);
    SIM_REQUIRE(first_index(data) == first, "%s belongs to another chunk", what);
    for (uint64_t i = 1; i < count; i++)
        SIM_REQUIRE(words[i] == words[0] + i, "%s is torn", what);
    return mark;
}

void sim_offer_first_values(uint32_t tensor, void *values)
{
    write_marks(values, add((record){.kind = FIRST_VALUES, .tensor = tensor}), 0,
                plan.tensors[tensor].layout.elements);
}

sim_mark sim_make_gradient(uint32_t tensor, uint32_t rank, float weight, uint64_t nan_at,
                           void *gradient)
{
    sim_mark mark = add((record){.kind = gradient ? GRADIENT : NULL_GRADIENT,
                                 .tensor = tensor,
                                 .rank = rank,
                                 .weight = weight,
                                 .step = GW_NO_STEP,
                                 .nan_at = nan_at});
    if (gradient)
        write_marks(gradient, mark, 0, plan.tensors[tensor].layout.elements);
    if (gradient && nan_at != SIM_NO_NAN)
        memcpy((float *)gradient + nan_at, &(float){NAN}, sizeof(float));
    return mark;
}

/* ---- Versions ---- */

static void confirm(sim_mark version, uint64_t chunk);

sim_mark sim_read_version(uint32_t tensor, uint64_t chunk, const void *values)
{
    const gw_layout *layout = &plan.tensors[tensor].layout;
    sim_mark mark = read_marks(values, gw_chunk_first(layout, chunk),
                               gw_chunk_length(layout, chunk), "a chunk of values");
    const record *r = &records[mark];
    SIM_REQUIRE(r->tensor == tensor && (r->kind == VERSION || r->kind == FIRST_VALUES),
                "chunk %" PRIu64 " of tensor %u holds something else than its values", chunk,
                tensor);
    if (r->kind == FIRST_VALUES && !first_values[tensor])
        first_values[tensor] = mark;
    SIM_REQUIRE(r->kind == VERSION || first_values[tensor] == mark,
                "tensor %u mixes the first values of two suppliers", tensor);
    confirm(mark, chunk);
    return mark;
}

void sim_check_version(uint32_t tensor, uint64_t chunk, sim_mark version, uint64_t step,
                       bool exactly)
{
    history *h = &histories[tensor][chunk];
    const record *r = &records[version];
    h->closed = GW_MAX(h->closed, step);
    for (sim_mark later = h->latest; later && later != version; later = records[later].rest)
        SIM_REQUIRE(records[later].step >= step,
                    "chunk %" PRIu64 " of tensor %u lacks step %" PRIu64 ", at step %" PRIu64,
                    chunk, tensor, records[later].step, step);
    SIM_REQUIRE(!exactly || r->kind != VERSION || r->step < step,
                "chunk %" PRIu64 " of tensor %u includes step %" PRIu64 ", at step %" PRIu64, chunk,
                tensor, r->step, step);
}

bool sim_version_has(sim_mark version, uint64_t chunk, sim_mark gradient)
{
    const record *r = &records[gradient];
    if (r->kind == NULL_GRADIENT || r->weight == 0 ||
        r->nan_at / plan.tensors[r->tensor].layout.chunk_elements == chunk)
        return true;
    while (version && records[version].term != gradient)
        version = records[version].rest;
    return version;
}

void sim_check_older(sim_mark version, uint64_t step)
{
    SIM_REQUIRE(records[version].kind != VERSION || records[version].step < step,
                "a chunk includes step %" PRIu64 ", at step %" PRIu64, records[version].step, step);
}

/* ---- The kernels ---- */

static uint32_t start_of(const gw_sum *sum)
{
    return first_index(sum->partial ? sum->partial : sum->terms[0].data);
}

static sim_mark read_sum(const gw_sum *sum)
{
    uint32_t first = start_of(sum);
    sim_mark total = sum->partial ? read_marks(sum->partial, first, sum->count, "a sum") : 0;
    for (const gw_term *term = sum->terms; term < sum->terms + sum->term_count; term++) {
        sim_mark mark = read_marks(term->data, first, sum->count, "a gradient");
        const record *gradient = &records[mark];
        SIM_REQUIRE(gradient->kind == GRADIENT && gradient->weight == term->weight,
                    "a sum has a term that is no gradient, or has another's weight");
        total =
            add((record){.kind = PARTIAL_SUM, .rank = gradient->rank, .rest = total, .term = mark});
    }
    return total;
}

static void accumulate(const gw_sum *sum, float *out)
{
    uint32_t first = start_of(sum);
    tally.partial_sums++;
    write_marks(out, read_sum(sum), first, sum->count);
}

/* An asynchronous push may be another step in each chunk. */
static void note_step(record *gradient, uint64_t step)
{
    if (sim_is_async(gradient->tensor))
        return;
    SIM_REQUIRE(gradient->step == GW_NO_STEP || gradient->step == step,
                "a gradient of rank %u is in steps %" PRIu64 " and %" PRIu64, gradient->rank,
                gradient->step, step);
    gradient->step = step;
}

/* Returns the weight of the terms. */
static float count_terms(sim_mark total, uint32_t tensor, uint64_t chunk, uint64_t step)
{
    float weight = 0;
    for (const record *sum = &records[total]; sum != records; sum = &records[sum->rest]) {
        record *gradient = &records[sum->term];
        SIM_REQUIRE(gradient->tensor == tensor, "a gradient went to the wrong tensor");
        SIM_REQUIRE(!(gradient->counted >> chunk & 1),
                    "a gradient of rank %u counts twice in chunk %" PRIu64 " of tensor %u",
                    gradient->rank, chunk, tensor);
        SIM_REQUIRE(!plan.tensors[tensor].spec.options.deterministic || !sum->rest ||
                        records[sum->rest].rank <= sum->rank,
                    "step %" PRIu64 " of tensor %u is not summed in rank order", step, tensor);
        note_step(gradient, step);
        gradient->counted |= UINT64_C(1) << chunk;
        weight += gradient->weight;
    }
    return weight;
}

/* An owner has the version, so it joins the chunk's history. */
static void confirm(sim_mark version, uint64_t chunk)
{
    record *r = &records[version];
    if (!r->tentative)
        return;
    r->tentative = false;
    confirm(r->rest, chunk);
    history *h = &histories[r->tensor][chunk];
    SIM_REQUIRE(r->step >= h->closed,
                "chunk %" PRIu64 " of tensor %u changes in step %" PRIu64 ", which had closed",
                chunk, r->tensor, r->step);
    SIM_REQUIRE(r->rest == h->latest, "step %" PRIu64 " of tensor %u starts from old values",
                r->step, r->tensor);
    if (r->rest)
        sim_check_version(r->tensor, chunk, r->rest, r->step, true);
    r->weight -= count_terms(r->twin, r->tensor, chunk, r->step);
    SIM_REQUIRE(!sim_is_async(r->tensor) || (!records[r->twin].rest && r->weight == 0),
                "an asynchronous step of tensor %u is more than one push", r->tensor);
    h->closed = r->step + 1;
    h->latest = version;
    tally.updates++;
}

/* The version that an update starts from, or 0 for first values. */
static sim_mark read_inputs(const gw_sum *sum, const gw_update *update, uint32_t tensor)
{
    uint32_t first = start_of(sum);
    if (!update->updates && plan.tensors[tensor].initialized)
        sim_read_version(tensor, first / plan.tensors[tensor].layout.chunk_elements,
                         update->in[GW_PLANE_VALUES]);
    if (!update->updates)
        return 0;
    sim_mark version = read_marks(update->in[GW_PLANE_VALUES], first, sum->count, "a chunk");
    SIM_REQUIRE(records[version].kind == VERSION, "an update starts from first values again");
    SIM_REQUIRE(!update->in[GW_PLANE_STATE0] ||
                    read_marks(update->in[GW_PLANE_STATE0], first, sum->count, "state") == version,
                "an update starts from old optimizer state");
    return version;
}

/* A follower makes a version before its owner does, and both must make the same. */
static void update_chunk(const gw_sum *sum, const gw_update *update)
{
    uint32_t first = start_of(sum);
    sim_mark total = read_sum(sum);
    uint32_t tensor = records[records[total].term].tensor;
    sim_mark before = read_inputs(sum, update, tensor);
    if (!records[total].twin)
        records[total].twin = add((record){.kind = VERSION,
                                           .tensor = tensor,
                                           .rest = before,
                                           .term = records[total].term,
                                           .weight = update->weight,
                                           .step = update->step,
                                           .twin = total,
                                           .tentative = true});
    sim_mark version = records[total].twin;
    const record *r = &records[version];
    SIM_REQUIRE(r->rest == before && r->step == update->step &&
                    (!r->tentative || r->weight == update->weight),
                "two copies of tensor %u differ after step %" PRIu64, tensor, update->step);
    if (sim_update_is_a_followers(update))
        tally.followed_updates++;
    else
        confirm(version, first / plan.tensors[tensor].layout.chunk_elements);
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
        if (update->out[plane])
            write_marks(update->out[plane], version, first, sum->count);
    tally.copies_on_write += update->in[GW_PLANE_VALUES] != update->out[GW_PLANE_VALUES];
}

static size_t find_nonfinite(gw_dtype dtype, const void *data, size_t count)
{
    static const gw_kernels *real;
    real = real ? real : gw_kernels_find("scalar");
    return real->find_nonfinite(dtype, data, count);
}

static double squares(const float *data, size_t count)
{
    return read_marks(data, first_index(data), count, "a sum");
}

const gw_kernels sim_kernels = {.name = "ledger",
                                .accumulate = accumulate,
                                .update = update_chunk,
                                .squares = squares,
                                .find_nonfinite = find_nonfinite};

/* ---- Pushes ---- */

void sim_check_push(sim_mark gradient, gw_status status, uint64_t step, uint64_t missed,
                    bool founder)
{
    record *r = &records[gradient];
    const sim_tensor *tensor = &plan.tensors[r->tensor];
    bool quorum = tensor->spec.options.quorum, has_nan = r->nan_at != SIM_NO_NAN;
    uint64_t counted = (uint64_t)__builtin_popcountll(r->counted);
    SIM_REQUIRE(status != GW_ERR_LATE || quorum || plan.grouped || plan.staged,
                "the push of rank %u missed step %" PRIu64 " of tensor %u, which has no quorum",
                r->rank, step, r->tensor);
    SIM_REQUIRE(status == GW_ERR_LATE || (status == GW_ERR_NONFINITE) == has_nan,
                "rank %u was told wrongly whether its gradient had a NaN", r->rank);
    note_step(r, step);
    r->completed = status == GW_OK;
    for (uint64_t chunk = 0; !sim_is_async(r->tensor) && chunk < tensor->layout.chunks; chunk++)
        histories[r->tensor][chunk].closed = GW_MAX(histories[r->tensor][chunk].closed, step + 1);
    bool may_be_late = quorum || (!founder && (plan.grouped || plan.staged));
    if (r->kind == NULL_GRADIENT || r->weight == 0 || !tensor->layout.elements ||
        (may_be_late && status == GW_ERR_NONFINITE)) /* which hides any lateness */
        return;
    missed = status == GW_ERR_LATE ? missed : has_nan;
    SIM_REQUIRE(counted + missed == tensor->layout.chunks,
                "the push of rank %u to step %" PRIu64 " of tensor %u counts in %" PRIu64
                " chunks, not %" PRIu64,
                r->rank, step, r->tensor, counted, tensor->layout.chunks - missed);
}

gw_status sim_staged_status(sim_mark gradient)
{
    return records[gradient].nan_at == SIM_NO_NAN ? GW_OK : GW_ERR_NONFINITE;
}

void sim_check_staged(sim_mark gradient, gw_status status)
{
    SIM_REQUIRE(status == sim_staged_status(gradient),
                "rank %u was told wrongly whether its staged gradient had a NaN",
                records[gradient].rank);
}

void sim_check_discarded(sim_mark gradient)
{
    SIM_REQUIRE(!records[gradient].counted, "a discarded gradient of rank %u counts",
                records[gradient].rank);
    tally.discards++;
}

void sim_check_norm(uint32_t tensor, uint64_t step, double norm)
{
    SIM_REQUIRE(step < MAX_STEPS, "the job is too long for the ledger");
    double *known = &norms[tensor][step];
    SIM_REQUIRE(!*known || *known == 1 + norm,
                "trainers disagree on the norm of step %" PRIu64 " of tensor %u", step, tensor);
    tally.norms += *known != 0;
    *known = 1 + norm;
}

static void check_null_weight(const record *version)
{
    float least = 0, most = 0;
    for (const record *r = records + 1; r < version; r++) {
        if (r->kind != NULL_GRADIENT || r->tensor != version->tensor)
            continue;
        least += r->step == version->step && r->completed ? r->weight : 0;
        most += r->step == version->step || r->step == GW_NO_STEP ? r->weight : 0;
    }
    SIM_REQUIRE(least <= version->weight && version->weight <= most,
                "step %" PRIu64 " of tensor %u gives NULL gradients a weight of %g, not %g to %g",
                version->step, version->tensor, version->weight, least, most);
}

void sim_ledger_end(void)
{
    for (const record *r = records + 1; r < records + mark_count; r++)
        if (r->kind == VERSION && !r->tentative)
            check_null_weight(r);
}
