/*
 * What a follower is sent. A change is the sum of a step's gradients, on which the follower runs
 * the same kernel as the owner. A copy is everything that has closed, or been sealed.
 */
#include "server/engine/table.h"

#include "server/engine/overflow.h"

typedef struct change {
    uint32_t kind; /* gw_change_kind */
    double weight, scale;
    uint64_t barriers;
    gw_hyper hyper;
    bool trains;     /* as the chunk has it */
    bool adopted;    /* trainers that come later inherit `hyper` */
    uint32_t rank;   /* under async, whose push it is, */
    uint64_t number; /* and which */
} change;

static void code_marks(gw_codec *c, gw_chunk *chunk)
{
    uint32_t trainers = chunk->shard->engine->trainers;
    gw_code_raw(c, chunk->marks, trainers * sizeof *chunk->marks);
}

static void code_staged_changes(gw_codec *c, gw_staged_changes *staged)
{
    GW_CODE(c, staged->replaced);
    GW_CODE(c, staged->square);
    gw_code_bool(c, &staged->spoiled);
    gw_code_bool(c, &staged->written);
    for (size_t i = 0; i < GW_LENGTH(staged->writers); i++)
        GW_CODE(c, staged->writers[i]);
    GW_CODE(c, staged->updates);
    GW_CODE(c, staged->overflow);
}

/* ---- Changes ---- */

static void code_change(gw_codec *c, change *ch)
{
    GW_CODE(c, ch->kind);
    GW_CODE(c, ch->weight);
    GW_CODE(c, ch->scale);
    GW_CODE(c, ch->barriers);
    gw_code_hyper(c, &ch->hyper);
    gw_code_bool(c, &ch->trains);
    gw_code_bool(c, &ch->adopted);
    GW_CODE(c, ch->rank);
    GW_CODE(c, ch->number);
}

static void propose(gw_chunk *chunk, gw_change_kind kind)
{
    const gw_shard *shard = chunk->shard;
    const gw_async_chunk *async = chunk->async;
    if (chunk->waiting_count)
        gw_chunk_fold(chunk);
    if (chunk->bucket && !chunk->proposal.version)
        gw_chunk_fix_means(chunk);
    gw_codec head = gw_chunk_draft(chunk, &chunk->proposal, kind);
    code_change(&head, &(change){.kind = kind,
                                 .weight = chunk->weight,
                                 .scale = shard->phases.wanted ? shard->phases.scale : 1,
                                 .barriers = shard->barriers,
                                 .trains = chunk->trains,
                                 .hyper = async ? async->hyper : shard->options.hyper,
                                 .adopted = async || (kind != GW_CHANGE_SEAL &&
                                                      shard->admitted_count && !shard->conflicted),
                                 .rank = async ? async->rank : 0,
                                 .number = async ? async->number : 0});
    code_marks(&head, chunk);
    gw_chunk_issue(chunk, &chunk->proposal,
                   chunk->sealed || kind == GW_CHANGE_VOID ? NULL : chunk->partial);
    gw_chunk_review(chunk);
}

static void publish_news(gw_chunk *chunk, gw_change_kind kind, gw_block *body)
{
    gw_codec head = gw_chunk_draft(chunk, &chunk->news, kind);
    code_change(&head, &(change){.kind = kind});
    if (kind == GW_CHANGE_REPLACE)
        code_staged_changes(&head, &chunk->staged);
    gw_chunk_issue(chunk, &chunk->news, body);
    chunk->version = chunk->news.version;
}

/* A proposal was made for the old contents, so it is made again. */
void gw_chunk_written(gw_chunk *chunk, gw_block *rows)
{
    if (rows)
        publish_news(chunk, GW_CHANGE_WRITE, rows);
    else if (chunk->copies)
        gw_chunk_renumber(chunk);
    if (chunk->proposal.version)
        propose(chunk, chunk->proposal.kind);
    gw_chunk_review(chunk);
}

void gw_chunk_mean_replaced(gw_chunk *chunk)
{
    GW_ASSERT(chunk->sealed && !chunk->proposal.version);
    if (!chunk->copies)
        return;
    publish_news(chunk, GW_CHANGE_REPLACE, chunk->partial);
    gw_chunk_review(chunk);
}

bool gw_chunk_may_change(gw_chunk *chunk, gw_change_kind kind)
{
    if (!chunk->copies)
        return true;
    if (!chunk->proposal.version || chunk->proposal.kind != kind)
        propose(chunk, kind);
    return gw_chunk_agreed(chunk);
}

static bool keep_sum(gw_chunk *chunk, gw_block **block)
{
    if (chunk->partial || (!chunk->bucket && (*block)->bytes != chunk->elements * sizeof(float)))
        return false;
    chunk->partial = *block;
    *block = NULL;
    return true;
}

static bool follow_replacement(gw_chunk *chunk, gw_codec *head, gw_block **mean, size_t count)
{
    if (!chunk->sealed || count != (chunk->elements > 0))
        return false;
    gw_block_retire(&chunk->shard->engine->store, chunk->partial);
    chunk->partial = NULL;
    chunk->weight = 1;
    code_staged_changes(head, &chunk->staged);
    return !head->failed && (!count || keep_sum(chunk, mean));
}

/* A shadow's step is the furthest of its chunks', and it has the hyperparameters of that step. */
static void note_progress(const gw_chunk *chunk, const gw_hyper *applied)
{
    gw_shard *shadow = chunk->shard;
    if (chunk->step < shadow->step)
        return;
    shadow->step = chunk->step;
    if (applied) {
        shadow->applied = *applied;
        shadow->applied_at = shadow->step;
    }
}

/* Only a save from an earlier epoch can hold a shadow's blocks, and that is being cancelled. */
static bool apply_at_once(gw_chunk *chunk)
{
    gw_store *store = &chunk->shard->engine->store;
    uint64_t quota = store->quota;
    store->quota = UINT64_MAX;
    bool applied = gw_chunk_apply(chunk);
    store->quota = quota;
    return applied;
}

static bool close_step(gw_chunk *chunk, const change *ch)
{
    gw_shard *shadow = chunk->shard;
    shadow->options.hyper = ch->hyper;
    shadow->phases =
        (gw_phases){.wanted = true, .applies = ch->kind == GW_CHANGE_APPLY, .scale = ch->scale};
    if (!apply_at_once(chunk))
        return false;
    gw_chunk_clear(chunk);
    chunk->step++;
    chunk->barriers = ch->barriers;
    if (chunk->async)
        chunk->async->applied[ch->rank] = ch->number;
    note_progress(chunk, ch->adopted ? &ch->hyper : NULL);
    return true;
}

bool gw_chunk_follow(gw_chunk *chunk, gw_codec *head, gw_block **blocks, size_t count)
{
    uint32_t trainers = chunk->shard->engine->trainers;
    change ch;
    code_change(head, &ch);
    if (ch.kind == GW_CHANGE_WRITE)
        return chunk->bucket && count == 1 && gw_chunk_follow_write(chunk, *blocks);
    if (ch.kind == GW_CHANGE_REPLACE)
        return follow_replacement(chunk, head, blocks, count);
    if (head->failed || head->left != trainers * sizeof *chunk->marks || ch.rank >= trainers ||
        count > 1 || (count && !keep_sum(chunk, blocks)))
        return false;
    chunk->weight = ch.weight;
    chunk->trains = ch.trains;
    if (ch.kind == GW_CHANGE_SEAL)
        chunk->sealed = true;
    else if (!close_step(chunk, &ch))
        return false;
    code_marks(head, chunk);
    return true;
}

/* ---- Copies ---- */

typedef struct contents {
    uint64_t step, updates, barriers;
    bool has_values, sealed, trains;
    uint32_t overflow;
    double weight;
    gw_staged_changes staged;
    gw_hyper applied, founding;
} contents;

/* The shard adopts a step's hyperparameters only once its last chunk has closed that step. */
static gw_hyper last_applied(const gw_chunk *chunk)
{
    const gw_shard *shard = chunk->shard;
    bool ahead = chunk->step > shard->step && shard->closed_count > shard->ahead_count;
    return ahead && shard->admitted_count && !shard->conflicted ? shard->options.hyper
                                                                : shard->applied;
}

static contents contents_of(const gw_chunk *chunk)
{
    return (contents){.step = chunk->step,
                      .updates = chunk->updates,
                      .barriers = chunk->barriers,
                      .has_values = chunk->has_values,
                      .sealed = chunk->sealed,
                      .trains = chunk->sealed && chunk->trains,
                      .staged = chunk->sealed ? chunk->staged : (gw_staged_changes){0},
                      .overflow = chunk->overflow,
                      .weight = chunk->sealed ? chunk->weight : 0,
                      .applied = last_applied(chunk),
                      .founding = chunk->shard->founding};
}

static void code_contents(gw_codec *c, contents *of)
{
    GW_CODE(c, of->step);
    GW_CODE(c, of->updates);
    GW_CODE(c, of->barriers);
    gw_code_bool(c, &of->has_values);
    gw_code_bool(c, &of->sealed);
    gw_code_bool(c, &of->trains);
    code_staged_changes(c, &of->staged);
    GW_CODE(c, of->overflow);
    GW_CODE(c, of->weight);
    gw_code_hyper(c, &of->applied);
    gw_code_hyper(c, &of->founding);
}

/*
 * A restored tensor's first declaration may change its mode, and the two ends of a copy hear of
 * that at different times. Nobody has pushed by then, so counts that only one end keeps are zeros.
 */
static void code_ranks(gw_codec *c, gw_chunk *chunk)
{
    bool async = chunk->async;
    uint64_t unused = 0;
    code_marks(c, chunk);
    gw_code_bool(c, &async);
    for (uint32_t rank = 0; async && rank < chunk->shard->engine->trainers; rank++)
        gw_code_raw(c, chunk->async ? &chunk->async->applied[rank] : &unused, sizeof unused);
}

static void empty(gw_chunk *chunk)
{
    gw_chunk_clear(chunk);
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++) {
        gw_block_retire(&chunk->shard->engine->store, chunk->planes[plane]);
        chunk->planes[plane] = NULL;
    }
    chunk->shard->valued_count -= chunk->has_values;
    chunk->has_values = false;
    chunk->version = 0;
}

static void set_contents(gw_chunk *chunk, const contents *of)
{
    chunk->step = of->step;
    chunk->updates = of->updates;
    chunk->barriers = of->barriers;
    chunk->sealed = of->sealed;
    chunk->trains = of->trains;
    chunk->staged = of->staged;
    chunk->weight = of->weight;
    gw_chunk_set_overflow(chunk, of->overflow);
    if (of->has_values)
        gw_chunk_mark_valued(chunk);
    chunk->shard->founding = of->founding;
    note_progress(chunk, &of->applied);
}

void gw_chunk_pack(gw_chunk *chunk, gw_codec *head, gw_buf *blocks)
{
    contents of = contents_of(chunk);
    code_contents(head, &of);
    code_ranks(head, chunk);
    if (chunk->bucket)
        gw_chunk_pack_bucket(chunk, head, blocks);
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++) {
        bool has_former = chunk->former[plane];
        if (!chunk->planes[plane])
            continue;
        gw_code_bool(head, &has_former);
        gw_buf_add(blocks, &chunk->planes[plane], sizeof(gw_block *));
        if (has_former)
            gw_buf_add(blocks, &chunk->former[plane], sizeof(gw_block *));
    }
    if (chunk->sealed && chunk->partial)
        gw_buf_add(blocks, &chunk->partial, sizeof(gw_block *));
}

static bool unpack_planes(gw_chunk *chunk, gw_codec *head, gw_block **blocks, gw_block **end)
{
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++) {
        gw_block **places[] = {&chunk->planes[plane], &chunk->former[plane]};
        bool has_former = false;
        if (!gw_plane_name(&chunk->shard->spec, plane))
            continue;
        gw_code_bool(head, &has_former);
        if (head->failed || (has_former && !chunk->sealed))
            return false;
        for (size_t i = 0; i <= has_former; i++) {
            if (blocks == end || (*blocks)->bytes != gw_plane_bytes(chunk, plane))
                return false;
            *places[i] = *blocks;
            *blocks++ = NULL;
        }
    }
    return blocks == end || (chunk->sealed && keep_sum(chunk, blocks));
}

bool gw_chunk_unpack(gw_chunk *chunk, gw_codec *head, gw_block **blocks, size_t count)
{
    contents of;
    empty(chunk);
    code_contents(head, &of);
    code_ranks(head, chunk);
    set_contents(chunk, &of);
    return !head->failed && (chunk->bucket ? gw_chunk_unpack_bucket(chunk, head, blocks, count)
                                           : unpack_planes(chunk, head, blocks, blocks + count));
}

void gw_chunk_inherit(gw_chunk *chunk, gw_chunk *from)
{
    uint32_t trainers = chunk->shard->engine->trainers;
    contents of = contents_of(from);
    set_contents(chunk, &of);
    chunk->version = from->version;
    memcpy(chunk->marks, from->marks, trainers * sizeof *chunk->marks);
    if (chunk->async)
        memcpy(chunk->async->applied, from->async->applied, trainers * sizeof(uint64_t));
    if (chunk->bucket)
        gw_chunk_inherit_bucket(chunk, from);
    memcpy(chunk->planes, from->planes, sizeof chunk->planes);
    memset(from->planes, 0, sizeof from->planes);
    memcpy(chunk->former, from->former, sizeof chunk->former);
    memset(from->former, 0, sizeof from->former);
    if (from->sealed) {
        chunk->partial = from->partial;
        from->partial = NULL;
    }
}
