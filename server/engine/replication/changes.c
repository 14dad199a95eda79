#include "server/engine/replication/changes.h"

#include "server/engine/core/context.h"
#include "server/engine/core/mode.h"
#include "server/engine/core/overflow.h"
#include "server/engine/core/sum.h"
#include "server/engine/data/batch.h"
#include "server/engine/data/sparse.h"
#include "server/engine/data/update.h"
#include "server/engine/replication/full_copy.h"
#include "server/engine/replication/proposals.h"

typedef struct change {
    uint32_t kind; /* gw_change_kind */
    double weight;
    uint64_t barriers;
    bool trains;
    gw_step_params step;
} change;

static void code_change(gw_codec *c, change *ch)
{
    GW_CODE(c, ch->kind);
    GW_CODE(c, ch->weight);
    GW_CODE(c, ch->step.scale);
    GW_CODE(c, ch->barriers);
    gw_code_hyper(c, &ch->step.hyper);
    gw_code_bool(c, &ch->trains);
    gw_code_bool(c, &ch->step.adopted);
    GW_CODE(c, ch->step.rank);
    GW_CODE(c, ch->step.number);
}

/* ---- The owner ---- */

static void propose(gw_chunk *chunk, gw_change_kind kind)
{
    const gw_shard *shard = chunk->shard;

    if (chunk->waiting_count)
        gw_sum_reduce(chunk);
    if (chunk->bucket && kind != GW_CHANGE_ABORT && !chunk->replica.proposal.version)
        gw_sparse_fix_means(chunk);
    gw_codec head = gw_proposal_begin(chunk, &chunk->replica.proposal, kind);
    code_change(&head, &(change){.kind = kind,
                                 .weight = chunk->weight,

                                 .barriers = shard->barriers,
                                 .trains = chunk->trains,
                                 .step = shard->mode->params(chunk, kind)});
    gw_code_last_pushes(&head, chunk);
    gw_proposal_finish(chunk, &chunk->replica.proposal,
                       chunk->prepared || kind == GW_CHANGE_ABORT ? NULL : chunk->partial);
    gw_replica_review(chunk);
}

bool gw_replica_propose(gw_chunk *chunk, gw_change_kind kind)
{
    if (!chunk->replica.followers)
        return true;
    if (!chunk->replica.proposal.version || chunk->replica.proposal.kind != kind)
        propose(chunk, kind);
    return gw_replica_agreed(chunk);
}

static void send_direct(gw_chunk *chunk, gw_change_kind kind, gw_block *body)
{
    gw_codec head = gw_proposal_begin(chunk, &chunk->replica.direct, kind);
    code_change(&head, &(change){.kind = kind});
    if (kind == GW_CHANGE_REPLACE)
        gw_code_staged_changes(&head, &chunk->staging.changes);
    gw_proposal_finish(chunk, &chunk->replica.direct, body);
    chunk->replica.version = chunk->replica.direct.version;
}

/* A pending proposal starts from the old version, so it is made again. */
void gw_replica_written(gw_chunk *chunk, gw_block *rows)
{
    if (rows)
        send_direct(chunk, GW_CHANGE_WRITE, rows);
    else if (chunk->replica.followers)
        gw_replica_renumber(chunk);
    if (chunk->replica.proposal.version)
        propose(chunk, chunk->replica.proposal.kind);
    gw_replica_review(chunk);
}

void gw_replica_mean_replaced(gw_chunk *chunk)
{
    GW_ASSERT(chunk->prepared && !chunk->replica.proposal.version);
    if (!chunk->replica.followers)
        return;
    send_direct(chunk, GW_CHANGE_REPLACE, chunk->partial);
    gw_replica_review(chunk);
}

/* ---- The follower ---- */

static bool apply_write(gw_chunk *chunk, const gw_block *rows)
{
    gw_row_list values = gw_rows_in_block(chunk->shard, rows);
    gw_error err;
    if (gw_bucket_write(chunk->bucket, &values, chunk->step, &err))
        gw_engine_break(chunk->shard->engine, chunk->shard, &err);
    gw_chunk_review_rows(chunk, chunk->step);
    return !chunk->shard->engine->broken;
}

static bool apply_replacement(gw_chunk *chunk, gw_codec *head, gw_block **mean, size_t count)
{
    if (!chunk->prepared || count != (chunk->elements > 0))
        return false;
    gw_block_retire(&chunk->shard->engine->store, chunk->partial);
    chunk->partial = NULL;
    chunk->weight = 1;
    gw_code_staged_changes(head, &chunk->staging.changes);
    return !head->failed && (!count || gw_backup_keep_sum(chunk, mean));
}

/* Ignores the quota: only a cancelled snapshot of an earlier epoch can hold a backup's blocks. */
static bool apply_at_once(gw_chunk *chunk, const change *ch)
{
    gw_store *store = &chunk->shard->engine->store;
    uint64_t quota = store->quota;
    store->quota = UINT64_MAX;
    bool applied = gw_chunk_apply(chunk, ch->kind != GW_CHANGE_APPLY, ch->step.scale);
    store->quota = quota;
    return applied;
}

static bool close_step(gw_chunk *chunk, const change *ch)
{
    gw_shard *backup = chunk->shard;
    backup->options.hyper = ch->step.hyper;

    if (!apply_at_once(chunk, ch))
        return false;
    gw_chunk_clear(chunk);
    chunk->step++;
    chunk->barriers = ch->barriers;
    if (chunk->applied)
        chunk->applied[ch->step.rank] = ch->step.number;
    gw_backup_note_step(chunk, ch->step.adopted ? &ch->step.hyper : NULL);
    return true;
}

bool gw_backup_apply_change(gw_chunk *chunk, gw_codec *head, gw_block **blocks, size_t count)
{
    uint32_t trainers = chunk->shard->engine->trainers;
    change ch;
    code_change(head, &ch);
    if (ch.kind == GW_CHANGE_WRITE)
        return chunk->bucket && count == 1 && apply_write(chunk, *blocks);
    if (ch.kind == GW_CHANGE_REPLACE)
        return apply_replacement(chunk, head, blocks, count);
    if (head->failed || head->left != trainers * sizeof *chunk->last_pushes ||
        ch.step.rank >= trainers || count > 1 || (count && !gw_backup_keep_sum(chunk, blocks)))
        return false;
    chunk->weight = ch.weight;
    chunk->trains = ch.trains;
    if (ch.kind == GW_CHANGE_PREPARE)
        chunk->prepared = true;
    else if (!close_step(chunk, &ch))
        return false;
    gw_code_last_pushes(head, chunk);
    return true;
}
