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

typedef enum { FIRST_VALUES, GRADIENT, NULL_GRADIENT, PARTIAL_SUM, VERSION, WRITE } record_kind;

enum { COUNT_BITS = 10 }; /* a written count of updates is its write's mark, above these */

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
    sim_fate fate;    /* of a gradient */
    double lr; /* of a version, or what a gradient's trainer asked for; 0 if it has not said */
    uint64_t updates;  /* of a version, its own included */
    sim_writes writes; /* of a version, the latest that went into it */
    bool lost_a_write; /* when some copy last made this version */
    sim_part part;     /* of a write */
    sim_mark ended;    /* of a write, the next mark at that time; 0 if it never did */
    sim_mark twin;     /* of a sum, the version that it has led to; of a version, its sum */
    bool tentative;    /* a version that only followers have, and that may yet be undone */
    bool torn;         /* of a write: some checkpoint has only part of it */

    /* Of a write in a staged step, and of a gradient that replaces the mean: */
    bool staged;
    bool seen;                      /* it has been in some chunk */
    uint32_t calls, taken, refused; /* how many gave it, and ended well or with GW_ERR_LATE */
} record;

enum { MAX_CHUNKS = 64, MAX_NORMS = 1024 };

typedef struct history {
    sim_mark latest; /* 0 before the first update */
    uint64_t closed; /* steps that someone has been told are in it */
} history;

static record records[MAX_MARKS];
static sim_mark mark_count;
static bool unscanned[SIM_MAX_TENSORS];
static sim_mark first_values[SIM_MAX_TENSORS];
static history histories[SIM_MAX_TENSORS][MAX_CHUNKS];
static sim_writes writes_done[SIM_MAX_TENSORS], plain_writes_done[SIM_MAX_TENSORS];

typedef struct known_norm {
    uint64_t steps;
    double norm;
} known_norm;

static known_norm norms[MAX_NORMS];
static size_t norm_count;

void sim_ledger_begin(void)
{
    memset(unscanned, 0, sizeof unscanned);
    mark_count = 1;
    memset(first_values, 0, sizeof first_values);
    memset(writes_done, 0, sizeof writes_done);
    memset(plain_writes_done, 0, sizeof plain_writes_done);
    norm_count = 0;
    memset(histories, 0, sizeof histories);
}

/* ---- Marks ---- */

static sim_mark add(record added)
{
    SIM_REQUIRE(mark_count < MAX_MARKS, "the job is too long for the ledger");
    records[mark_count] = added;
    return mark_count++;
}

void sim_write_marks(void *data, sim_mark mark, uint64_t first, uint64_t count)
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
    sim_write_marks(values, add((record){.kind = FIRST_VALUES, .tensor = tensor}), 0,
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
        sim_write_marks(gradient, mark, 0, plan.tensors[tensor].layout.elements);
    if (gradient && nan_at != SIM_NO_NAN)
        memcpy((float *)gradient + nan_at, &(float){NAN}, sizeof(float));
    return mark;
}

void sim_expect_lr(sim_mark gradient, double lr)
{
    records[gradient].lr = lr;
}

/* ---- Writes ---- */

sim_mark sim_make_write(uint32_t tensor, sim_part part)
{
    return add((record){.kind = WRITE, .tensor = tensor, .part = part});
}

uint64_t sim_count_for(sim_mark write)
{
    return (uint64_t)write << COUNT_BITS;
}

bool sim_write_was_cut_off(uint32_t tensor)
{
    for (const record *r = records + 1; r < records + mark_count; r++)
        if (r->kind == WRITE && r->tensor == tensor && !r->ended)
            return true;
    return false;
}

void sim_write_ended(sim_mark write)
{
    record *r = &records[write];
    sim_mark *done = &writes_done[r->tensor].of[r->part];
    SIM_REQUIRE(!r->torn, "a checkpoint has part of a write to tensor %u", r->tensor);
    r->ended = mark_count;
    *done = GW_MAX(*done, write);
    if (!r->staged)
        plain_writes_done[r->tensor].of[r->part] = write;
}

sim_writes sim_plain_writes_done(uint32_t tensor)
{
    return plain_writes_done[tensor];
}

sim_writes sim_writes_done(uint32_t tensor)
{
    return writes_done[tensor];
}

sim_writes sim_ledger_restore(uint32_t tensor)
{
    for (sim_part part = 0; part < SIM_PARTS; part++)
        if (part != SIM_STATE || gw_plane_name(&plan.tensors[tensor].spec, GW_PLANE_STATE0))
            sim_write_ended(sim_make_write(tensor, part));
    for (uint64_t chunk = 0; chunk < MAX_CHUNKS; chunk++)
        histories[tensor][chunk].closed = plan.tensors[tensor].first_step;
    return writes_done[tensor];
}

/* The latest write to that part which `mark` is, or stems from. */
static sim_mark write_in(sim_mark mark, sim_part part)
{
    return records[mark].kind == WRITE ? mark : records[mark].writes.of[part];
}

void sim_check_written(uint32_t tensor, sim_part part, sim_mark mark, sim_writes due)
{
    SIM_REQUIRE(write_in(mark, part) >= due.of[part], "tensor %u has lost a write to its %s",
                tensor, part == SIM_VALUES ? "values" : "state");
}

void sim_check_count(uint32_t tensor, uint64_t updates, sim_writes due)
{
    SIM_REQUIRE(updates >> COUNT_BITS >= due.of[SIM_COUNT],
                "tensor %u has lost a write to its count of updates", tensor);
}

/* A write stands for the version that it replaced: the last from before it ended. */
static sim_mark version_behind(sim_mark mark, uint64_t chunk)
{
    const record *r = &records[mark];
    if (r->kind != WRITE)
        return mark;
    sim_mark version = histories[r->tensor][chunk].latest;
    while (r->staged ? version && records[version].step >= r->step
                     : r->ended && version >= r->ended)
        version = records[version].rest;
    return version;
}

/* ---- Under a staged step ---- */

static record *find_staged(record_kind kind, uint32_t tensor, uint64_t step, sim_part part)
{
    for (record *r = records + mark_count - 1; r > records; r--)
        if (r->staged && r->kind == kind && r->tensor == tensor && r->step == step &&
            r->part == part)
            return r;
    return NULL;
}

sim_mark sim_make_staged_write(uint32_t tensor, uint64_t step, sim_part part, uint32_t rank)
{
    if (!find_staged(WRITE, tensor, step, part))
        for (uint32_t i = 0; i < gw_rank_count(&plan.settings); i++)
            add((record){
                .kind = WRITE, .tensor = tensor, .step = step, .part = part, .staged = true});
    record *r = find_staged(WRITE, tensor, step, part) - rank;
    r->calls++;
    return (sim_mark)(r - records);
}

static record *replacement_in(uint32_t tensor, uint64_t step)
{
    return find_staged(GRADIENT, tensor, step, SIM_VALUES);
}

/* Its NaN is only in the record, so that the chunk that has it can still be told apart. */
sim_mark sim_make_replacement(uint32_t tensor, uint64_t step)
{
    uint64_t elements = plan.tensors[tensor].layout.elements;
    if (!replacement_in(tensor, step))
        add((record){.kind = GRADIENT,
                     .tensor = tensor,
                     .weight = 1,
                     .step = step,
                     .nan_at = elements && sim_one_in(4) ? sim_below(elements) : SIM_NO_NAN,
                     .staged = true});
    record *r = replacement_in(tensor, step);
    r->calls++;
    return (sim_mark)(r - records);
}

static bool has_nan_in(const record *gradient, uint64_t chunk)
{
    return gradient->nan_at != SIM_NO_NAN &&
           (!gradient->staged ||
            gradient->nan_at / plan.tensors[gradient->tensor].layout.chunk_elements == chunk);
}

void sim_staged_call_ended(sim_mark mark, gw_status status)
{
    record *r = &records[mark];
    bool has_nan = r->kind == GRADIENT && r->nan_at != SIM_NO_NAN;
    if (status == GW_ERR_LATE) {
        r->refused++;
        tally.late_edits++;
        return;
    }
    SIM_REQUIRE(status == (has_nan ? GW_ERR_NONFINITE : GW_OK),
                "a trainer was told wrongly whether its replacement had a NaN");
    r->taken++;
    tally.staged_writes += r->kind == WRITE;
    tally.replaced_means += r->kind == GRADIENT;
    if (r->kind == WRITE)
        sim_write_ended(mark);
}

static bool adds_to_the_sum(const record *gradient)
{
    return gradient->kind == GRADIENT && gradient->weight > 0 && gradient->nan_at == SIM_NO_NAN;
}

static void note_step(record *gradient, uint64_t step);

void sim_check_mean(sim_mark gradient, uint64_t step, const float *mean, bool has_mean)
{
    const record *own = &records[gradient];
    const gw_layout *layout = &plan.tensors[own->tensor].layout;
    for (uint64_t chunk = 0; layout->elements && chunk < layout->chunks; chunk++) {
        uint64_t first = gw_chunk_first(layout, chunk);
        sim_mark sum = mean[first] == 0 ? 0
                                        : read_marks(mean + first, first,
                                                     gw_chunk_length(layout, chunk), "a mean");
        bool whole = !adds_to_the_sum(own);
        for (; sum; sum = records[sum].rest) {
            record *term = &records[records[sum].term];
            SIM_REQUIRE(records[sum].kind == PARTIAL_SUM && term->tensor == own->tensor,
                        "the mean of tensor %u is something else", own->tensor);
            SIM_REQUIRE(has_mean || term->staged, "tensor %u has a mean after all", own->tensor);
            note_step(term, step);
            whole |= term == own || term->staged;
        }
        SIM_REQUIRE(whole, "the mean of tensor %u lacks its reader's gradient", own->tensor);
    }
    tally.pulled_means++;
}

/* Returns whether a replacement of that step's mean may have taken the gradient's place. */
static bool check_replacement(const record *gradient, uint64_t step, bool late)
{
    const record *r = replacement_in(gradient->tensor, step);
    if (!r || r->refused == r->calls)
        return false;
    SIM_REQUIRE(!(r->counted & gradient->counted), "a chunk has a mean and its replacement");
    tally.uncertain_replacements += !r->taken;
    if (!r->taken || !plan.tensors[r->tensor].layout.elements)
        return true;
    SIM_REQUIRE(!gradient->counted, "step %" PRIu64 " of tensor %u has lost its replacement", step,
                r->tensor);
    SIM_REQUIRE(r->nan_at == SIM_NO_NAN ? late || sim_counts_everywhere((sim_mark)(r - records))
                                        : !r->counted,
                "the replacement in step %" PRIu64 " of tensor %u counts in the wrong chunks", step,
                r->tensor);
    return true;
}

/* ---- Versions ---- */

static void confirm(sim_mark version, uint64_t chunk);

static sim_mark read_chunk(uint32_t tensor, uint64_t chunk, sim_part part, const void *data)
{
    const gw_layout *layout = &plan.tensors[tensor].layout;
    if (part == SIM_STATE && !*(const uint32_t *)data)
        return 0;
    sim_mark mark =
        read_marks(data, gw_chunk_first(layout, chunk), gw_chunk_length(layout, chunk), "a chunk");
    const record *r = &records[mark];
    bool fits = r->kind == VERSION || (r->kind == WRITE && r->part == part) ||
                (r->kind == FIRST_VALUES && part == SIM_VALUES);
    SIM_REQUIRE(r->tensor == tensor && fits,
                "chunk %" PRIu64 " of tensor %u holds something else than its %s", chunk, tensor,
                part == SIM_VALUES ? "values" : "state");
    records[mark].seen = true;
    if (r->kind == FIRST_VALUES && !first_values[tensor])
        first_values[tensor] = mark;
    SIM_REQUIRE(r->kind != FIRST_VALUES || first_values[tensor] == mark,
                "tensor %u mixes the first values of two suppliers", tensor);
    return mark;
}

sim_mark sim_read_part(uint32_t tensor, uint64_t chunk, sim_part part, const void *data)
{
    sim_mark mark = read_chunk(tensor, chunk, part, data);
    confirm(mark, chunk);
    return mark;
}

static bool same_step(sim_mark values, sim_mark state)
{
    return records[values].kind == WRITE || records[state].kind == WRITE ||
           state == (records[values].kind == VERSION ? values : 0);
}

sim_mark sim_read_saved(uint32_t tensor, const gw_ckpt_chunk *chunk, sim_writes due,
                        sim_writes *found)
{
    const void *state = chunk->planes[GW_PLANE_STATE0];
    sim_check_count(tensor, chunk->updates, due);
    *found = (sim_writes){.of[SIM_COUNT] = (sim_mark)(chunk->updates >> COUNT_BITS)};
    if (!plan.tensors[tensor].layout.elements)
        return 0;
    sim_mark values =
        sim_read_part(tensor, chunk->index, SIM_VALUES, chunk->planes[GW_PLANE_VALUES]);
    sim_check_written(tensor, SIM_VALUES, values, due);
    found->of[SIM_VALUES] = write_in(values, SIM_VALUES);
    if (!state)
        return values;
    sim_mark its_state = sim_read_part(tensor, chunk->index, SIM_STATE, state);
    sim_check_written(tensor, SIM_STATE, its_state, due);
    found->of[SIM_STATE] = write_in(its_state, SIM_STATE);
    SIM_REQUIRE(same_step(values, its_state),
                "a checkpoint has values and optimizer state from different steps");
    return values;
}

/* Only a write whose trainer has died may be there in part. */
static void check_saved_part(uint32_t tensor, uint64_t step, sim_part part, const sim_writes *found)
{
    sim_mark least = UINT32_MAX, most = 0;
    for (uint64_t chunk = 0; chunk < plan.tensors[tensor].layout.chunks; chunk++) {
        least = GW_MIN(least, found[chunk].of[part]);
        most = GW_MAX(most, found[chunk].of[part]);
    }
    record *newest = &records[most];
    newest->torn |= least != most;
    SIM_REQUIRE(!most || !newest->torn || !newest->ended,
                "a checkpoint has part of a write to tensor %u", tensor);
    bool saved_at_once = plan.tensors[tensor].spec.options.rule == GW_RULE_AVERAGE;
    SIM_REQUIRE(!newest->staged || newest->step < step + saved_at_once,
                "a checkpoint has a write to tensor %u from a later step", tensor);
    for (const record *r = records + least + 1; r < records + mark_count; r++)
        SIM_REQUIRE(r->kind != WRITE || !r->staged || !r->ended || r->tensor != tensor ||
                        r->part != part || r->step >= step,
                    "a checkpoint lacks a write in step %" PRIu64 " of tensor %u", r->step, tensor);
}

void sim_check_saved_writes(uint32_t tensor, uint64_t step, const sim_writes *found)
{
    for (sim_part part = 0; part < SIM_PARTS; part++)
        if (part == SIM_COUNT || plan.tensors[tensor].layout.elements)
            check_saved_part(tensor, step, part, found);
}

void sim_check_saved_lr(sim_mark version, uint64_t step, double lr)
{
    const record *r = &records[version];
    SIM_REQUIRE(r->kind != VERSION || r->step + 1 != step || r->lr == lr,
                "a checkpoint has lr=%g for tensor %u, whose last step had %g", lr, r->tensor,
                r->lr);
}

bool sim_lacks_values(uint32_t tensor, uint64_t step)
{
    for (uint64_t chunk = 0; chunk < plan.tensors[tensor].layout.chunks; chunk++) {
        sim_mark version = histories[tensor][chunk].latest;
        while (version && records[version].step >= step)
            version = records[version].rest;
        if (!version)
            return true;
    }
    return false;
}

void sim_check_version(uint32_t tensor, uint64_t chunk, sim_mark version, uint64_t step,
                       bool exactly)
{
    history *h = &histories[tensor][chunk];
    const record *r = &records[version];
    h->closed = GW_MAX(h->closed, step);
    version = version_behind(version, chunk);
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
    if (r->kind == NULL_GRADIENT || r->weight == 0 || r->nan_at != SIM_NO_NAN)
        return true;
    version = version_behind(version, chunk);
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
    sim_write_marks(out, read_sum(sum), first, sum->count);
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
static float count_terms(const record *version, uint64_t chunk)
{
    uint32_t tensor = version->tensor;
    uint64_t step = version->step;
    float weight = 0;
    for (const record *sum = &records[version->twin]; sum != records; sum = &records[sum->rest]) {
        record *gradient = &records[sum->term];
        SIM_REQUIRE(gradient->tensor == tensor, "a gradient went to the wrong tensor");
        SIM_REQUIRE(!(gradient->counted >> chunk & 1),
                    "a gradient of rank %u counts twice in chunk %" PRIu64 " of tensor %u",
                    gradient->rank, chunk, tensor);
        SIM_REQUIRE(!plan.tensors[tensor].spec.options.deterministic || !sum->rest ||
                        records[sum->rest].rank <= sum->rank,
                    "step %" PRIu64 " of tensor %u is not summed in rank order", step, tensor);
        SIM_REQUIRE(gradient->weight > 0 && !has_nan_in(gradient, chunk),
                    "a gradient of rank %u with a NaN or no weight was applied", gradient->rank);
        SIM_REQUIRE(!gradient->lr || gradient->lr == version->lr,
                    "step %" PRIu64 " of tensor %u has lr=%g, and rank %u asked for %g", step,
                    tensor, version->lr, gradient->rank, gradient->lr);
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
    SIM_REQUIRE(!r->lost_a_write, "step %" PRIu64 " of tensor %u ignores a write", r->step,
                r->tensor);
    if (r->rest)
        sim_check_version(r->tensor, chunk, r->rest, r->step, true);
    r->weight -= count_terms(r, chunk);
    SIM_REQUIRE(!sim_is_async(r->tensor) || (!records[r->twin].rest && r->weight == 0),
                "an asynchronous step of tensor %u is more than one push", r->tensor);
    h->closed = r->step + 1;
    h->latest = version;
    tally.updates++;
    tally.tuned_updates += r->lr > 1;
}

/* Writing the momentum counts as an update, if there has been none. */
static bool follows_on(uint64_t updates, const record *made)
{
    uint64_t expected = made->rest ? records[made->rest].updates : made->writes.of[SIM_STATE] != 0;
    return updates == expected || (updates && updates == sim_count_for(made->writes.of[SIM_COUNT]));
}

/* Fills in what the update starts from: the version, or 0 for first values, and the writes. */
static void read_inputs(const gw_update *update, uint64_t chunk, record *made)
{
    uint32_t tensor = made->tensor;
    const void *in_state = update->in[GW_PLANE_STATE0];
    if (!update->updates && !plan.tensors[tensor].initialized)
        return;
    sim_mark values = read_chunk(tensor, chunk, SIM_VALUES, update->in[GW_PLANE_VALUES]);
    sim_mark state = in_state ? read_chunk(tensor, chunk, SIM_STATE, in_state) : 0;
    SIM_REQUIRE(!in_state || same_step(values, state), "an update starts from old optimizer state");
    made->rest = records[values].kind == VERSION ? values : 0;
    if (records[values].kind == WRITE) {
        made->rest = histories[tensor][chunk].latest;
        while (made->rest && records[made->rest].step >= made->step)
            made->rest = records[made->rest].rest;
    }
    made->writes = (sim_writes){{write_in(values, SIM_VALUES), write_in(state, SIM_STATE),
                                 (sim_mark)(update->updates >> COUNT_BITS)}};
    for (sim_part part = 0; part < SIM_PARTS; part++)
        made->lost_a_write |= made->writes.of[part] < writes_done[tensor].of[part];
    SIM_REQUIRE(follows_on(update->updates, made), "tensor %u has miscounted its updates", tensor);
}

/* A follower makes a version before its owner does, and both must make the same. */
static uint32_t update_chunk(const gw_sum *sum, const gw_update *update)
{
    uint32_t first = start_of(sum);
    sim_mark total = read_sum(sum);
    bool follower = sim_update_is_a_followers(update);
    record made = {.kind = VERSION,
                   .tensor = records[records[total].term].tensor,
                   .term = records[total].term,
                   .weight = update->weight,
                   .step = update->step,
                   .lr = update->options->hyper.lr,
                   .updates = update->updates + 1,
                   .twin = total,
                   .tentative = true};
    uint64_t chunk = first / plan.tensors[made.tensor].layout.chunk_elements;
    read_inputs(update, chunk, &made);
    if (!records[total].twin)
        records[total].twin = add(made);
    sim_mark version = records[total].twin;
    record *r = &records[version];
    SIM_REQUIRE(r->rest == made.rest && r->step == made.step && r->lr == made.lr &&
                    (!r->tentative || r->weight == made.weight),
                "two copies of tensor %u differ after step %" PRIu64, made.tensor, made.step);
    made.lost_a_write |= r->lost_a_write && !follower;
    if (r->tentative) /* after a write, the owner proposes the same sum again */
        *r = made;
    if (follower)
        tally.followed_updates++;
    else
        confirm(version, chunk);
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
        if (update->out[plane])
            sim_write_marks(update->out[plane], version, first, sum->count);
    tally.copies_on_write += update->in[GW_PLANE_VALUES] != update->out[GW_PLANE_VALUES];
    return 0;
}

/* With no planes to start from, the engine only wants the mean, for a trainer that pulls it. */
static uint32_t update(const gw_sum *sum, const gw_update *update)
{
    if (update->in[GW_PLANE_VALUES])
        return update_chunk(sum, update);
    memcpy(update->out[GW_PLANE_VALUES], sum->partial, sum->count * sizeof(float));
    return 0;
}

static double squares(const float *data, size_t count)
{
    sim_mark sum = read_marks(data, first_index(data), count, "a sum");
    const record *term = &records[records[sum].term];
    bool has_nan = term->staged && term->nan_at - first_index(data) < count;
    return has_nan ? INFINITY : (double)sum;
}

/* A replacement becomes a sum of one term. */
static void widen(gw_dtype dtype, const void *from, float *to, size_t count)
{
    accumulate(&(gw_sum){count, dtype, NULL, &(gw_term){from, 1}, 1}, to);
    records[read_marks(from, first_index(from), count, "a replacement")].seen = true;
}

const gw_kernels sim_kernels = {.name = "ledger",
                                .accumulate = accumulate,
                                .update = update,
                                .squares = squares,
                                .widen = widen};

/* ---- Pushes ---- */

void sim_note_unscanned(uint32_t tensor)
{
    unscanned[tensor] = true;
    tally.device_pushes++;
}

/* A replacement's staged step is discarded if it holds up others. */
static bool may_be_late(uint32_t tensor, bool initial)
{
    return plan.tensors[tensor].spec.options.quorum ||
           (!initial && (sim_two_phases(tensor) || unscanned[tensor]));
}

void sim_check_push(sim_mark gradient, gw_status status, uint64_t step, uint64_t missed,
                    bool initial)
{
    record *r = &records[gradient];
    const sim_tensor *tensor = &plan.tensors[r->tensor];
    bool has_nan = r->nan_at != SIM_NO_NAN, late = missed;
    uint64_t counted = (uint64_t)__builtin_popcountll(r->counted);
    SIM_REQUIRE(!late || may_be_late(r->tensor, initial),
                "the push of rank %u missed step %" PRIu64 " of tensor %u, which has no quorum",
                r->rank, step, r->tensor);
    SIM_REQUIRE(status == GW_ERR_NO_VALUES || status == (has_nan ? GW_ERR_NONFINITE
                                                         : late  ? GW_ERR_LATE
                                                                 : GW_OK),
                "rank %u was told wrongly whether its gradient had a NaN or was late", r->rank);
    tally.late_replacements += late && !tensor->spec.options.quorum;
    note_step(r, step);
    for (uint64_t chunk = 0; !sim_is_async(r->tensor) && chunk < tensor->layout.chunks; chunk++)
        histories[r->tensor][chunk].closed = GW_MAX(histories[r->tensor][chunk].closed, step + 1);
    r->fate = !late ? SIM_COUNTED : missed == tensor->layout.chunks ? SIM_ABORTED : SIM_UNKNOWN;
    if ((tensor->stepping == SIM_STAGED && check_replacement(r, step, late)) ||
        r->kind == NULL_GRADIENT || r->weight == 0 || !tensor->layout.elements)
        return;
    missed = has_nan ? tensor->layout.chunks : missed;
    SIM_REQUIRE(counted + missed == tensor->layout.chunks,
                "the push of rank %u to step %" PRIu64 " of tensor %u counts in %" PRIu64
                " chunks, not %" PRIu64,
                r->rank, step, r->tensor, counted, tensor->layout.chunks - missed);
}

bool sim_counts_everywhere(sim_mark gradient)
{
    const record *r = &records[gradient];
    return (uint64_t)__builtin_popcountll(r->counted) == plan.tensors[r->tensor].layout.chunks;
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
    records[gradient].fate = SIM_ABORTED;
    tally.discards++;
}

bool sim_check_norm(uint64_t steps, double norm)
{
    for (const known_norm *known = norms; known < norms + norm_count; known++) {
        if (known->steps != steps)
            continue;
        SIM_REQUIRE(known->norm == norm || (isnan(known->norm) && isnan(norm)),
                    "one step has the norms %g and %g", known->norm, norm);
        tally.norms++;
        return true;
    }
    SIM_REQUIRE(norm_count < MAX_NORMS, "the job is too long for the ledger");
    norms[norm_count++] = (known_norm){steps, norm};
    return false;
}

/* ---- Weights ---- */

void sim_weights_add(sim_weights *weights, float weight, sim_fate fate)
{
    if (fate == SIM_COUNTED)
        weights->certain += weight;
    else if (fate == SIM_UNKNOWN && weight > 0)
        weights->extras |= (weights->extras | 1) << (unsigned)weight;
}

bool sim_weights_allow(const sim_weights *weights, float total)
{
    float extra = total - weights->certain;
    tally.uncertain_weights += weights->extras != 0;
    return extra == floorf(extra) && extra >= 0 && extra < 128 &&
           (weights->extras | 1) >> (unsigned)extra & 1;
}

static void check_null_weight(const record *version)
{
    sim_weights weights = {0};
    for (const record *r = records + 1; r < version && !sim_is_async(version->tensor); r++)
        if (r->kind == NULL_GRADIENT && r->tensor == version->tensor &&
            (r->step == version->step || r->step == GW_NO_STEP))
            sim_weights_add(&weights, r->weight, r->fate);
    SIM_REQUIRE(sim_weights_allow(&weights, version->weight),
                "step %" PRIu64 " of tensor %u gives NULL gradients a weight of %g, not %g",
                version->step, version->tensor, version->weight, weights.certain);
}

void sim_ledger_end(void)
{
    for (const record *r = records + 1; r < records + mark_count; r++) {
        if (r->kind == VERSION && !r->tentative && !records[r->term].staged)
            check_null_weight(r);
        SIM_REQUIRE(!r->staged || !r->seen || r->refused < r->calls,
                    "a call that was late for step %" PRIu64 " has changed tensor %u", r->step,
                    r->tensor);
    }
}
