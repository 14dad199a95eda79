/*
 * Steps in two phases. A chunk that has every gradient is sealed, which adds its mean's square to
 * the shard's. Once all are, the pushers get STAGED, and the chunks close on their DECIDE.
 */
#include "server/engine/state.h"

#include <string.h>

static const gw_squares *squares_for(const gw_seat *seat)
{
    static const gw_squares nothing;
    const gw_shard *shard = seat->shard;
    if (seat->push.state == GW_PUSH_ADMITTED)
        return &shard->phases.squares;
    return shard->last_resolved == seat->push.step + 1 ? &shard->last_squares : &nothing;
}

static bool trains_for(const gw_seat *seat)
{
    const gw_shard *shard = seat->shard;
    if (seat->push.state == GW_PUSH_ADMITTED)
        return shard->phases.trains;
    return shard->last_resolved == seat->push.step + 1 && shard->last_trained;
}

void gw_push_tell_staged(gw_seat *seat)
{
    gw_seat_push *push = &seat->push;
    const gw_shard *shard = seat->shard;
    gw_lane *lane = gw_seat_lane(seat, push->serial);
    bool open = push->state == GW_PUSH_ADMITTED;
    if (!lane || !push->staged || push->told || push->state == GW_PUSH_PARKED ||
        (open && shard->phases.sealed_count < shard->chunk_count))
        return;
    push->told = true;
    gw_conn_send(
        lane->conn,
        &(gw_msg){.type = GW_MSG_STAGED,
                  .transfer = {.tensor = shard->tensor,
                               .op = push->op,
                               .status = push->status == GW_ERR_MISMATCH ? GW_OK : push->status,
                               .detail = push->detail,
                               .empty = !trains_for(seat),
                               .data = {squares_for(seat), sizeof(gw_squares)}}});
}

void gw_chunk_add_square(gw_chunk *chunk)
{
    gw_shard *shard = chunk->shard;
    gw_staged_measure(chunk);
    gw_squares_add(&shard->phases.squares,
                   chunk->staged.replaced ? chunk->staged.square : chunk->square);
    shard->phases.trains |= chunk->trains;
    shard->phases.sealed_count++;
    GW_ASSERT(shard->phases.sealed_count <= shard->chunk_count);
}

void gw_chunk_seal(gw_chunk *chunk)
{
    gw_shard *shard = chunk->shard;
    const gw_engine *engine = shard->engine;
    GW_ASSERT(shard->phases.wanted && !chunk->sealed && chunk->step == shard->step);
    if (chunk->waiting_count)
        gw_chunk_fold(chunk);
    gw_chunk_commit(chunk);
    gw_chunk_add_square(chunk);
    chunk->sealed = true;
    if (shard->phases.sealed_count < shard->chunk_count)
        return;
    for (gw_seat *seat = shard->seats; seat < shard->seats + engine->trainers; seat++)
        gw_push_tell_staged(seat);
    gw_shard_touch(shard); /* its pushers may all have died */
}

/* It waits in a barrier that the trainer who decided has yet to reach. */
static bool is_away(const gw_seat *seat)
{
    const gw_shard *shard = seat->shard;
    const gw_peer *peers = shard->engine->peers;
    return shard->phases.authority == GW_INITIAL_MEMBER &&
           peers[seat->rank].entered > peers[shard->first_rank].entered;
}

/*
 * A replacement may have staged different steps of different tensors, and cannot decide on this one
 * until the others have gone on. It is heard only if no initial member has pushed.
 */
static gw_authority authority_of(const gw_seat *seat)
{
    return seat->shard->engine->peers[seat->rank].view.initial ? GW_INITIAL_MEMBER : GW_REPLACEMENT;
}

/*
 * Pushes in one phase may share the step with unscanned ones. They count even if those trainers
 * have died before deciding, and they get no norm, so they are told here if it was not finite.
 */
static void settle_for_one_phase(gw_shard *shard)
{
    gw_phases *phases = &shard->phases;
    for (gw_seat *seat = shard->seats; seat < shard->seats + shard->engine->trainers; seat++) {
        if (seat->push.state != GW_PUSH_ADMITTED || seat->push.staged)
            continue;
        if (phases->authority == GW_NOBODY) {
            phases->applies = true;
            phases->scale = 1;
        }
        if (!phases->applies || phases->squares.nonfinite)
            seat->push.status = GW_ERR_NONFINITE;
    }
}

static void resolve(gw_shard *shard)
{
    shard->sweep = 0;
    shard->phases.resolved = true;
    shard->last_squares = shard->phases.squares;
    shard->last_trained = shard->phases.trains;
    shard->last_resolved = shard->step + 1;
    settle_for_one_phase(shard);
    shard->phases.applies &= gw_staged_may_apply(shard, shard->phases.only_if_replaced);
}

void gw_phases_review(gw_shard *shard)
{
    gw_phases *phases = &shard->phases;
    if (phases->resolved || phases->sealed_count < shard->chunk_count || shard->step_locks)
        return;
    for (gw_seat *seat = shard->seats; seat < shard->seats + shard->engine->trainers; seat++)
        if ((gw_seat_undecided(seat) || gw_marks_await(seat)) && !is_away(seat) &&
            (authority_of(seat) == GW_INITIAL_MEMBER || phases->authority == GW_NOBODY))
            return;
    resolve(shard);
}

bool gw_phases_at_rest(const gw_shard *shard)
{
    if (shard->phases.sealed_count < shard->chunk_count)
        return false;
    for (const gw_seat *seat = shard->seats; seat < shard->seats + shard->engine->trainers;
         seat++) {
        const gw_seat_push *push = &seat->push;
        if (push->state == GW_PUSH_PARKED ||
            (push->state == GW_PUSH_ADMITTED && (push->decided || !push->by_hand)))
            return false;
    }
    return true;
}

/*
 * Two replacements can each hold up, in one tensor, what the other needs in order to decide. So can
 * initial members that another tensor's quorum has put out of step, and the decisions made so far
 * then stand.
 */
void gw_phases_tick(gw_shard *shard)
{
    gw_seat *seats = shard->seats, *end = seats + shard->engine->trainers;
    const gw_engine_config *config = &shard->engine->config;
    bool holds_up = false;
    if (shard->phases.resolved || shard->phases.sealed_count < shard->chunk_count ||
        shard->step_locks || *config->now - shard->since < config->settings->dead_after)
        return;
    if (shard->engine->has_quorum && shard->phases.authority != GW_NOBODY) {
        resolve(shard);
        gw_shard_touch(shard);
        return;
    }
    for (const gw_seat *seat = seats; seat < end; seat++) {
        if (seat->push.state == GW_PUSH_ADMITTED && authority_of(seat) == GW_INITIAL_MEMBER)
            return;
        holds_up |= seat->push.state == GW_PUSH_PARKED;
    }
    for (gw_seat *seat = seats; holds_up && seat < end; seat++) {
        if (seat->push.state == GW_PUSH_ADMITTED) {
            seat->push.status = GW_ERR_LATE;
            seat->push.detail = shard->chunk_count;
        }
    }
    shard->phases.resolved = holds_up;
    gw_shard_touch(shard);
}

static void describe(char *out, size_t size, bool applies, double scale)
{
    *out = '\0';
    if (applies)
        gw_append(out, size, "a scale of %.17g", scale);
    else
        gw_append(out, size, "discarded it");
}

static void hear(gw_seat *seat, const gw_transfer *decide)
{
    gw_shard *shard = seat->shard;
    gw_phases *phases = &shard->phases;
    gw_authority authority = authority_of(seat);
    bool applies = decide->decision != GW_DECISION_DISCARD;
    gw_say say = authority != GW_INITIAL_MEMBER ? GW_SAY_UNAWAITED
                 : decide->out_of_step          ? GW_SAY_OUT_OF_STEP
                                                : GW_SAY_IN_STEP;
    if (authority > phases->authority) {
        phases->authority = authority;
        phases->applies = applies;
        phases->only_if_replaced = decide->decision == GW_DECISION_APPLY_IF_REPLACED;
        phases->scale = decide->weight;
        shard->first_rank = seat->rank;
        gw_step_offer_hyper(shard, seat->rank, say, &decide->hyper);
    } else if (authority == GW_INITIAL_MEMBER &&
               (applies != phases->applies || (applies && decide->weight != phases->scale))) {
        char first[64], second[64];
        describe(first, sizeof first, phases->applies, phases->scale);
        describe(second, sizeof second, applies, decide->weight);
        gw_step_conflict(shard, shard->first_rank, first, seat->rank, second);
    } else if (authority == GW_INITIAL_MEMBER && applies) {
        gw_step_offer_hyper(shard, seat->rank, say, &decide->hyper);
    }
}

bool gw_on_decide(gw_lane *lane, gw_seat *seat, const gw_transfer *decide)
{
    gw_shard *shard = seat->shard;
    gw_seat_push *push = &seat->push;
    bool repeat = push->decided;
    if (!push->staged || !push->told || push->step != decide->step ||
        (repeat && push->serial == lane->open.serial) || !gw_step_plausible(shard, decide))
        return false;
    push->serial = lane->open.serial;
    push->op = decide->op;
    push->decided = true;
    if (push->state == GW_PUSH_FINISHED)
        gw_push_finish(seat);
    else if (!repeat && !shard->phases.resolved && decide->decision != GW_DECISION_ABSTAIN)
        hear(seat, decide);
    gw_shard_touch(shard);
    return true;
}
