/* Synchronous steps: whom the open step waits for, and when each chunk closes it. */
#include "server/engine/state.h"

#include <stdlib.h>
#include <string.h>

#include "server/engine/table.h"

enum { MAX_LEAD = 1024 }; /* steps; an honest trainer is ahead of a shard by very few */
enum { SWEEP_CHUNKS = 2 };

void gw_shard_touch(gw_shard *shard)
{
    shard->sweep = 0;
    gw_queue_add(&shard->engine->dirty, &shard->dirty, shard);
}

/* A trainer that has entered a barrier which the pushers have not left behind is waiting in it. */
static bool awaited(const gw_seat *seat)
{
    const gw_shard *shard = seat->shard;
    const gw_peer *peer = &shard->engine->peers[seat->rank];
    return seat->push.state == GW_PUSH_ADMITTED ||
           (peer->view.presence == GW_LIVE && seat->from <= shard->step &&
            peer->entered <= shard->barriers);
}

void gw_seat_review(gw_seat *seat)
{
    gw_shard *shard = seat->shard;
    if (!gw_linked(&shard->begun))
        return;
    bool before = gw_bit(shard->awaited, seat->rank), now = awaited(seat);
    gw_bit_set(shard->awaited, seat->rank, now);
    /* A sealed step waits for decisions, and after a new epoch for its pushes to come again. */
    if ((before && !now) || gw_seat_undecided(seat) ||
        (shard->phases.wanted && shard->phases.sealed_count == shard->chunk_count))
        gw_shard_touch(shard);
}

void gw_step_begin(gw_shard *shard, uint64_t barriers)
{
    if (gw_linked(&shard->begun))
        return;
    gw_list_add(&shard->engine->begun, &shard->begun);
    shard->since = *shard->engine->config.now;
    shard->barriers = barriers;
    for (uint32_t rank = 0; rank < shard->engine->trainers; rank++)
        gw_bit_set(shard->awaited, rank, awaited(&shard->seats[rank]));
}

/* ---- Replacements ----
 *
 * A replacement joins each tensor above its open step, so it can land one iteration further on in
 * one tensor than in another: it then waits in the first for trainers that wait for it in the
 * second. AWAITED lets it see that, and SKIP ends it. Once any tensor has a quorum, any
 * trainer can land so, and a tensor without one may then be the second.
 */

static bool always_in_step(const gw_seat *seat)
{
    return seat->shard->engine->peers[seat->rank].view.initial && !seat->shard->engine->has_quorum;
}

void gw_seat_remind(gw_seat *seat)
{
    const gw_shard *shard = seat->shard;
    const gw_peer *peer = &shard->engine->peers[seat->rank];
    if (always_in_step(seat) || !peer->lane || !gw_bit(shard->awaited, seat->rank) ||
        seat->push.state == GW_PUSH_ADMITTED || seat->reminded > shard->step)
        return;
    seat->reminded = shard->step + 1;
    gw_conn_send(peer->lane->conn,
                 &(gw_msg){.type = GW_MSG_AWAITED,
                           .transfer = {.tensor = shard->tensor, .step = shard->step}});
}

static bool pushing(const gw_seat *seat)
{
    return seat->push.state == GW_PUSH_PARKED || seat->push.state == GW_PUSH_ADMITTED;
}

/* As of its last push. */
static bool steady(const gw_seat *seat)
{
    return seat->push.state == GW_PUSH_NONE ? always_in_step(seat) : !seat->push.joining;
}

/* It looks from a rank on, since pushes tend to come in the order of the ranks. */
static bool awaits_the_steady(const gw_shard *shard, uint32_t from)
{
    uint32_t trainers = shard->engine->trainers;
    for (uint32_t i = 0; i < trainers; i++) {
        const gw_seat *seat = &shard->seats[(from + i) % trainers];
        if (gw_bit(shard->awaited, seat->rank) && !pushing(seat) && steady(seat))
            return true;
    }
    return false;
}

/*
 * Of two trainers that are both still joining, the higher rank gives way. Neither does while a
 * steady one has yet to push too: they are in step with that one, and a skip would close nothing.
 */
void gw_step_remind(gw_shard *shard)
{
    bool early = awaits_the_steady(shard, 0);
    gw_seat *end = shard->seats + shard->engine->trainers, *first = end;
    for (gw_seat *seat = shard->seats; seat < end && first > shard->seats; seat++)
        if (pushing(seat))
            first = seat->push.joining ? GW_MIN(first, seat) : shard->seats;
    for (; first < end; first++)
        if (!early || steady(first))
            gw_seat_remind(first);
}

/* Under async, initial members start from the same hyperparameters, however late their first push
 * is. */
const gw_hyper *gw_seat_first_hyper(const gw_seat *seat)
{
    const gw_shard *shard = seat->shard;
    bool initial = shard->engine->peers[seat->rank].view.initial;
    return initial && gw_shard_async(shard) ? &shard->founding : &shard->applied;
}

bool gw_on_peek(gw_lane *lane, gw_seat *seat, const gw_transfer *peek)
{
    gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_ENTERED,
                                       .transfer = {.tensor = peek->tensor,
                                                    .op = peek->op,
                                                    .detail = seat->shard->step,
                                                    .hyper = *gw_seat_first_hyper(seat)}});
    return true;
}

/* From the answer on, no step that it names can close without the rank. */
bool gw_on_enter(gw_lane *lane, gw_seat *seat, const gw_transfer *enter)
{
    const gw_shard *shard = seat->shard;
    if (gw_shard_async(shard))
        return gw_async_on_enter(lane, seat, enter);
    if (pushing(seat))
        return false;
    uint64_t step = shard->step + (gw_linked(&shard->begun) && !gw_bit(shard->awaited, seat->rank));
    step = GW_MAX(step, shard->first_free);
    seat->from = seat->from == GW_NO_STEP ? step : GW_MAX(seat->from, step);
    gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_ENTERED,
                                       .transfer = {.tensor = shard->tensor,
                                                    .op = enter->op,
                                                    .step = seat->from,
                                                    .detail = shard->step,
                                                    .hyper = *gw_seat_first_hyper(seat)}});
    return true;
}

bool gw_on_skip(gw_lane *lane, gw_seat *seat, const gw_transfer *skip)
{
    (void)lane;
    if (gw_shard_async(seat->shard)) {
        gw_clock_advance(seat, skip->clock);
        return true;
    }
    if (skip->step > seat->shard->step + MAX_LEAD)
        return false;
    seat->from = GW_MAX(seat->from, skip->step);
    gw_seat_review(seat);
    return true;
}

/* ---- Pushes ---- */

static const char *failure_text(const gw_seat *seat)
{
    const gw_shard *shard = seat->shard;
    gw_status status = seat->push.status;
    if (status == GW_ERR_MISMATCH)
        return shard->conflict ? shard->conflict : "the ranks did not agree";
    return shard->table && status && status != GW_ERR_LATE ? shard->table->trouble.text : "";
}

void gw_push_finish(gw_seat *seat)
{
    gw_seat_push *push = &seat->push;
    const gw_shard *shard = seat->shard;
    gw_lane *lane = gw_seat_lane(seat, push->serial);
    push->state = GW_PUSH_FINISHED;
    gw_list_remove(&push->turn.link);
    gw_push_tell_staged(seat);
    if (!lane || (push->staged && !push->decided))
        return;
    gw_lane_done(lane, shard, push->op, push->status, push->detail, failure_text(seat));
}

static void finish_step_of(gw_seat *seat)
{
    gw_seat_push *push = &seat->push;
    gw_shard *shard = seat->shard;
    GW_ASSERT(push->counted <= shard->chunk_count && push->step < shard->step);
    uint32_t missed = shard->chunk_count - push->counted;
    shard->engine->report.late_pushes += missed > 0;
    if (push->state == GW_PUSH_ADMITTED && shard->conflicted) {
        push->status = GW_ERR_MISMATCH;
    } else if (missed && !push->status) {
        push->status = GW_ERR_LATE;
        push->detail = missed;
    }
    gw_push_finish(seat);
}

/* Every engine sees every push before it closes a chunk, so all of them void the same step. */
void gw_step_conflict(gw_shard *shard, uint32_t first, const char *first_has, uint32_t rank,
                      const char *it_has)
{
    char text[GW_ERROR_BYTES] = "";
    if (shard->conflicted)
        return;
    gw_append(text, sizeof text, "rank %u has %s and rank %u has %s", first, first_has, rank,
              it_has);
    free(shard->conflict);
    shard->conflict = strdup(text);
    shard->conflicted = true;
}

static void compare(gw_shard *shard, uint32_t rank, const gw_hyper *hyper)
{
    if (gw_hyper_equal(hyper, &shard->options.hyper))
        return;
    gw_options theirs = shard->options;
    theirs.hyper = *hyper;
    gw_row_set differing = gw_options_diff(&shard->options, &theirs);
    char first[GW_OPTIONS_TEXT], second[GW_OPTIONS_TEXT];
    gw_options_list(&shard->options, differing, first, sizeof first);
    gw_options_list(&theirs, differing, second, sizeof second);
    gw_step_conflict(shard, shard->say_rank, first, rank, second);
}

/*
 * Ranks that are in step must agree. If there is none, the lowest of the others decides, since that
 * does not depend on the order in which each engine hears them.
 */
void gw_step_offer_hyper(gw_shard *shard, uint32_t rank, gw_say say, const gw_hyper *hyper)
{
    if (say == GW_SAY_IN_STEP && shard->say == GW_SAY_IN_STEP) {
        compare(shard, rank, hyper);
    } else if (!shard->hyper_fixed &&
               (say > shard->say || (say == shard->say && rank <= shard->say_rank))) {
        shard->options.hyper = *hyper;
        shard->say = say;
        shard->say_rank = rank;
    }
}

/* Lent gradients raise no events as payloads do, so their chunks must be looked at. */
static void set_going(gw_seat *seat)
{
    gw_shard *shard = seat->shard;
    if (gw_seat_lends(seat)) {
        shard->has_loans = true;
        gw_delays_note_whole(seat);
    }
    if (shard->has_loans)
        gw_shard_touch(shard);
    gw_push_wake(seat);
    gw_push_tell_staged(seat);
}

/*
 * The hyperparameters of a step in two phases come with the decision. A gradient that its trainer
 * could not scan is staged for its norm, and takes the step's pushes in one phase along with it.
 */
static void admit(gw_seat *seat, const gw_hyper *hyper)
{
    static const char *const kinds[] = {"pushed it in one phase", "staged it"};
    gw_shard *shard = seat->shard;
    gw_phases *phases = &shard->phases;
    bool staged = seat->push.staged, asked = staged && !seat->push.unscanned;
    GW_ASSERT(seat->push.step == shard->step && seat->push.state != GW_PUSH_ADMITTED);
    if (!shard->admitted_count++) {
        shard->first_rank = shard->say_rank = seat->rank;
        shard->say = GW_SAY_NONE;
        shard->hyper_fixed = false;
        phases->asked = asked;
    }
    gw_say say = seat->push.out_of_step ? GW_SAY_OUT_OF_STEP : GW_SAY_IN_STEP;
    if (asked != phases->asked)
        gw_step_conflict(shard, shard->first_rank, kinds[!asked], seat->rank, kinds[asked]);
    else
        gw_step_offer_hyper(shard, seat->rank, asked ? GW_SAY_NONE : say, hyper);
    phases->wanted |= staged && asked == phases->asked && shard->closed_count == shard->ahead_count;
    seat->push.state = GW_PUSH_ADMITTED;
    set_going(seat);
}

bool gw_step_plausible(const gw_shard *shard, const gw_transfer *push)
{
    gw_options options = shard->options;
    gw_error ignored;
    options.hyper = push->hyper;
    bool fits_inline = shard->chunk_count == 1 && push->data.size == gw_wire_bytes(shard->chunks);
    uint64_t furthest = gw_shard_async(shard) ? INT64_MAX : shard->step + MAX_LEAD;
    return push->step <= furthest && push->weight >= 0 && push->weight <= GW_MAX_WEIGHT &&
           (shard->table ? gw_batch_plausible(shard, push, true)
                         : !push->data.size || (fits_inline && !push->empty)) &&
           !(push->staged && options.quorum) &&
           (gw_hyper_equal(&push->hyper, &shard->options.hyper) ||
            !gw_options_check(&options, &ignored));
}

/* The same push on a new lane: what was counted stays counted, and the rest is asked for again. */
static bool resume(gw_lane *lane, gw_seat *seat, const gw_transfer *push)
{
    if (seat->push.serial == lane->open.serial)
        return false;
    seat->push.serial = lane->open.serial;
    seat->push.cursor = 0;
    seat->push.told = false;
    gw_push_take_loan(lane, seat, push);
    if (seat->push.state == GW_PUSH_FINISHED)
        gw_push_finish(seat);
    set_going(seat);
    return true;
}

bool gw_seat_keep_hyper(gw_seat *seat, const gw_hyper *hyper)
{
    seat->parked = seat->parked ? seat->parked : malloc(sizeof *hyper);
    if (seat->parked)
        *seat->parked = *hyper;
    else
        gw_engine_out_of_memory(seat->shard->engine);
    return seat->parked;
}

static void park(gw_seat *seat, const gw_hyper *hyper)
{
    if (!gw_seat_keep_hyper(seat, hyper))
        return;
    seat->push.state = GW_PUSH_PARKED;
    gw_shard_touch(seat->shard); /* the open step may wait for nobody */
}

bool gw_on_push(gw_lane *lane, gw_seat *seat, const gw_transfer *push)
{
    gw_shard *shard = seat->shard;
    if (gw_shard_async(shard))
        return gw_async_on_push(lane, seat, push);
    if (gw_seat_repeats(seat, push))
        return resume(lane, seat, push);
    if (!gw_seat_idle(seat) || !gw_step_plausible(shard, push))
        return false;
    bool may_be_repeat = seat->push.state == GW_PUSH_NONE;
    seat->push = (gw_seat_push){.serial = lane->open.serial,
                                .op = push->op,
                                .told = !push->op,
                                .step = push->step,
                                .barriers = push->barriers,
                                .weight = push->weight,
                                .rows = push->rows,
                                .empty = push->empty,
                                .has_rows = push->has_rows,
                                .unscanned = push->unscanned,
                                .joining = push->joining,
                                .out_of_step = push->out_of_step,
                                .staged = push->staged,
                                .by_hand = push->by_hand};
    if (gw_shard_lacks_values(shard)) {
        seat->push.status = GW_ERR_NO_VALUES;
        gw_push_finish(seat);
        return true;
    }
    seat->from = push->step;
    seat->push.counted = may_be_repeat ? gw_marks_recall(seat) : 0;
    gw_push_take_loan(lane, seat, push);
    if (push->step < shard->step) {
        finish_step_of(seat);
        return true;
    }
    if (push->step > shard->step)
        park(seat, &push->hyper);
    else
        admit(seat, &push->hyper);
    gw_step_begin(shard, push->barriers);
    gw_seat_review(seat);
    if (shard->engine->has_replacements &&
        (shard->admitted_count <= 1 || (steady(seat) && !awaits_the_steady(shard, seat->rank))))
        gw_step_remind(shard); /* ticks do the rest */
    if (push->data.size)
        gw_push_take_inline(seat, push->data);
    return true;
}

/* ---- Closing ---- */

static void open_next_step(gw_shard *shard)
{
    gw_seat *seats = shard->seats, *end = seats + shard->engine->trainers;
    bool any_parked = false;
    uint64_t barriers = 0;
    for (gw_seat *seat = seats; seat < end; seat++) {
        if (seat->push.state != GW_PUSH_PARKED)
            continue;
        any_parked = true;
        barriers = GW_MAX(barriers, seat->push.barriers);
        if (seat->push.step == shard->step)
            admit(seat, seat->parked);
    }
    if (!any_parked)
        return;
    gw_step_begin(shard, barriers);
    gw_shard_touch(shard);
    if (shard->engine->has_replacements)
        gw_step_remind(shard);
}

static void advance(gw_shard *shard)
{
    gw_engine *engine = shard->engine;
    GW_ASSERT(shard->step < shard->limit);
    GW_ASSERT(shard->chunks[0].step > shard->step &&
              shard->chunks[shard->chunk_count - 1].step > shard->step);
    shard->step++;
    gw_shard_report_step(shard);
    if (shard->admitted_count && !shard->conflicted) {
        shard->applied = shard->options.hyper;
        shard->applied_at = shard->step;
    }
    for (gw_seat *seat = shard->seats; seat < shard->seats + engine->trainers; seat++)
        if (seat->push.state == GW_PUSH_ADMITTED)
            finish_step_of(seat);
    gw_table_step_closed(shard);
    shard->closed_count = shard->admitted_count = 0;
    shard->conflicted = shard->has_loans = false;
    if (shard->phases.wanted)
        shard->phases = (gw_phases){0};
    if (shard->step <= shard->first_free)
        gw_shard_recount(shard);
    gw_list_remove(&shard->begun);
    open_next_step(shard);
    gw_cut_step_closed(shard);
}

uint32_t gw_chunk_first_missing(const gw_chunk *chunk)
{
    const gw_shard *shard = chunk->shard;
    for (uint32_t word = 0; word < shard->engine->words; word++) {
        uint64_t missing = shard->awaited[word] & ~chunk->counted[word];
        if (missing)
            return word * 64 + (uint32_t)__builtin_ctzll(missing);
    }
    return UINT32_MAX;
}

static bool gathered(const gw_chunk *chunk)
{
    const gw_shard *shard = chunk->shard;
    uint64_t quorum = shard->options.quorum;
    return !gw_chunk_takes_gradients(chunk) ||
           (quorum && (chunk->counted_count >= quorum || shard->overdue)) ||
           gw_chunk_first_missing(chunk) == UINT32_MAX;
}

static void close_if_gathered(gw_chunk *chunk)
{
    gw_shard *shard = chunk->shard;
    gw_engine *engine = shard->engine;
    GW_ASSERT(chunk->step == shard->step && shard->closed_count < shard->chunk_count);
    if (!gathered(chunk))
        return;
    if (shard->phases.wanted && !chunk->sealed && gw_chunk_may_change(chunk, GW_CHANGE_SEAL))
        gw_chunk_seal(chunk);
    if (shard->step >= shard->limit || (shard->phases.wanted && !shard->phases.resolved))
        return;
    shard->hyper_fixed = true;
    bool is_aborted = shard->conflicted || (shard->phases.wanted && !shard->phases.applies);
    if (is_aborted)
        gw_marks_void(chunk);
    if ((shard->phases.wanted && !chunk->sealed) ||
        !gw_chunk_may_change(chunk, is_aborted ? GW_CHANGE_VOID : GW_CHANGE_APPLY))
        return;
    if (!gw_chunk_apply(chunk)) {
        gw_list_add(&engine->stalled, &chunk->stalled);
        return;
    }
    gw_chunk_commit(chunk);
    gw_chunk_clear(chunk);
    chunk->step++;
    chunk->barriers = shard->barriers;
    engine->report.updates++;
    gw_readers_wake(shard);
    if (++shard->closed_count == shard->chunk_count)
        advance(shard);
}

/* A chunk is sealed even at the limit, since the rest of its group may be needed for the cut. */
void gw_chunk_try_close(gw_chunk *chunk)
{
    gw_shard *shard = chunk->shard;
    if (!gw_linked(&shard->begun) || chunk->step > shard->step ||
        (shard->engine->view.paused && !shard->in_last_snapshot) || shard->engine->holding ||
        (shard->step >= shard->limit && !shard->phases.wanted))
        return;
    if (shard->has_loans && !shard->phases.wanted && !gw_chunk_may_copy(chunk)) {
        gw_list_add(&shard->engine->stalled, &chunk->stalled); /* or they would be summed aside */
        return;
    }
    bool borrowed = gw_chunk_take_loans(chunk);
    close_if_gathered(chunk);
    if (borrowed && chunk->waiting_count)
        gw_chunk_fold(chunk);
}

/* A large shard is swept in pieces, so that its first chunks leave while they are in cache. */
void gw_sweep_count(const gw_shard *shard, uint64_t elements)
{
    gw_engine *engine = shard->engine;
    engine->swept += elements;
    engine->on_break = engine->swept >= SWEEP_CHUNKS * (uint64_t)shard->layout.chunk_elements;
}

void gw_shard_close_ready(gw_shard *shard)
{
    gw_engine *engine = shard->engine;
    uint64_t step = shard->step;
    gw_phases_review(shard);
    while (shard->sweep < shard->chunk_count && shard->step == step && !engine->on_break) {
        gw_chunk *chunk = &shard->chunks[shard->sweep++];
        uint64_t closed = chunk->step, counted = chunk->counted_count;
        gw_chunk_try_close(chunk);
        if (chunk->step != closed || chunk->counted_count != counted)
            gw_sweep_count(shard, chunk->elements);
    }
    if (shard->sweep < shard->chunk_count && shard->step == step)
        gw_queue_add(&engine->dirty, &shard->dirty, shard);
    if (engine->on_break)
        engine->config.host->resume_soon(engine->config.host);
    for (uint32_t rank = 0; shard->options.deterministic && rank < shard->engine->trainers; rank++)
        gw_push_wake(&shard->seats[rank]); /* it may be its turn now */
}
