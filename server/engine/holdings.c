/*
 * What an engine has of each tensor: a shard of the chunks that it owns, and a shadow of those that
 * it follows. A new epoch builds both anew from the same contents.
 */
#include "server/engine/state.h"

#include <stdlib.h>

#include "common/config/options.h"

typedef struct holding {
    gw_declaration *declared; /* with its name behind it; NULL if there is no such tensor */
    gw_shard *shards[2];      /* its own and its shadow, each NULL if it has no chunks */
} holding;

static holding *holdings_of(const gw_engine *engine, size_t *count)
{
    *count = engine->holdings.size / sizeof(holding);
    return (holding *)(void *)engine->holdings.data;
}

static holding *find(const gw_engine *engine, uint32_t tensor)
{
    size_t count;
    holding *all = holdings_of(engine, &count);
    return tensor < count && all[tensor].declared ? all + tensor : NULL;
}

gw_shard *gw_shard_find(const gw_engine *engine, uint32_t tensor)
{
    const holding *h = find(engine, tensor);
    return h ? h->shards[0] : NULL;
}

gw_version_head gw_version_head_of(const gw_chunk *chunk, uint64_t base, uint64_t version)
{
    const gw_shard *shard = chunk->shard;
    uint32_t serial = (uint32_t)find(shard->engine, shard->tensor)->declared->id;
    return (gw_version_head){shard->tensor, serial, chunk->index, base, version};
}

gw_shard *gw_shard_meant(const gw_engine *engine, const gw_version_head *head, bool shadow)
{
    const holding *h = find(engine, head->tensor);
    return h && h->declared->id == head->serial ? h->shards[shadow] : NULL;
}

static int by_index(const void *index, const void *chunk)
{
    uint64_t a = *(const uint64_t *)index, b = ((const gw_chunk *)chunk)->index;
    return (a > b) - (a < b);
}

gw_chunk *gw_shard_chunk(const gw_shard *shard, uint64_t index)
{
    return shard ? bsearch(&index, shard->chunks, shard->chunk_count, sizeof(gw_chunk), by_index)
                 : NULL;
}

static gw_status enlist(gw_shard *shard, uint64_t followers_have, gw_error *err)
{
    for (uint32_t i = 0; shard && i < shard->chunk_count; i++)
        if (!gw_chunk_enlist(&shard->chunks[i], followers_have))
            return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    return GW_OK;
}

/* ---- Declarations ---- */

static holding *add(gw_engine *engine, const gw_declaration *create)
{
    size_t count, name_bytes = strlen(create->spec.name) + 1;
    while (engine->holdings.size <= create->tensor * sizeof(holding) && !engine->holdings.failed)
        gw_buf_add(&engine->holdings, &(holding){0}, sizeof(holding));
    gw_declaration *kept = engine->holdings.failed ? NULL : malloc(sizeof *kept + name_bytes);
    if (!kept)
        return NULL;
    *kept = *create;
    kept->spec.name = memcpy(kept + 1, create->spec.name, name_bytes);
    kept->step = 0;
    kept->text = kept->restored_as = NULL; /* later shards start empty */
    holding *h = holdings_of(engine, &count) + create->tensor;
    h->declared = kept;
    return h;
}

/* Followers make the tensor as its owners do, so nothing has to be copied. */
gw_status gw_holding_create(gw_engine *engine, const gw_declaration *create, gw_error *err)
{
    if (!engine->view.number || find(engine, create->tensor))
        return gw_fail(err, GW_ERR_TRANSPORT, "the coordinator created a tensor out of turn");
    if (gw_spec_check(&create->spec, err))
        return err->status;
    holding *h = add(engine, create);
    if (!h)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    engine->has_quorum |= create->spec.options.quorum > 0;
    if (!gw_shard_create(engine, create, false, &h->shards[0], err) &&
        !gw_shard_create(engine, create, true, &h->shards[1], err) &&
        !enlist(h->shards[0], GW_AS_CREATED, err))
        return GW_OK;
    gw_holding_drop(engine, create->tensor);
    return err->status;
}

static bool any_has_quorum(const gw_engine *engine)
{
    size_t count;
    const holding *all = holdings_of(engine, &count);
    for (size_t tensor = 0; tensor < count; tensor++)
        if (all[tensor].declared && all[tensor].declared->spec.options.quorum)
            return true;
    return false;
}

/* The first declaration of a restored tensor may change how its steps are gathered. */
gw_status gw_holding_amend(gw_engine *engine, const gw_declaration *amended, gw_error *err)
{
    const holding *h = find(engine, amended->tensor);
    if (gw_spec_check(&amended->spec, err))
        return err->status;
    bool had_quorum = h && h->declared->spec.options.quorum;
    if (h && h->declared->lease != amended->lease) {
        h->declared->lease = 0;
        gw_shard_end_lease(h->shards[0]);
    }
    if (h)
        gw_options_copy(&h->declared->spec.options, &amended->spec.options,
                        gw_options_procedural());
    if (had_quorum != (amended->spec.options.quorum > 0))
        engine->has_quorum = !had_quorum || any_has_quorum(engine);
    for (size_t i = 0; h && i < GW_LENGTH(h->shards); i++)
        if (h->shards[i] && gw_shard_amend(h->shards[i], &amended->spec.options, err))
            return err->status;
    return GW_OK;
}

void gw_holding_drop(gw_engine *engine, uint32_t tensor)
{
    holding *h = find(engine, tensor);
    if (!h)
        return;
    gw_shard_free(h->shards[0]);
    gw_shard_free(h->shards[1]);
    free(h->declared);
    *h = (holding){0};
}

void gw_holdings_free(gw_engine *engine)
{
    for (uint32_t tensor = 0; tensor < engine->holdings.size / sizeof(holding); tensor++)
        gw_holding_drop(engine, tensor);
    gw_buf_free(&engine->holdings);
}

/* ---- A new epoch ---- */

static gw_status fill(gw_shard *shard, const holding *old, gw_error *err)
{
    for (uint32_t i = 0; shard && i < shard->chunk_count; i++) {
        gw_chunk *chunk = &shard->chunks[i], *from = gw_shard_chunk(old->shards[0], chunk->index);
        from = from ? from : gw_shard_chunk(old->shards[1], chunk->index);
        if (from && from->version)
            gw_chunk_inherit(chunk, from);
        else if (!shard->shadow)
            return gw_fail(err, GW_ERR_JOB, "this server was given a part of '%s' that it lacks",
                           shard->spec.name);
    }
    return GW_OK;
}

static gw_status rebuild(gw_engine *engine, holding *h, gw_error *err)
{
    holding old = *h;
    gw_status status = GW_OK;
    h->shards[0] = h->shards[1] = NULL;
    for (size_t i = 0; i < GW_LENGTH(h->shards) && !status; i++)
        if (!(status = gw_shard_create(engine, h->declared, i, &h->shards[i], err)))
            status = fill(h->shards[i], &old, err);
    if (h->shards[0] && old.shards[0])
        h->shards[0]->open_writes = old.shards[0]->open_writes;
    gw_shard_free(old.shards[0]);
    gw_shard_free(old.shards[1]);
    if (status || !h->shards[0])
        return status;
    gw_shard_take_stock(h->shards[0]);
    return enlist(h->shards[0], 0, err);
}

gw_status gw_holdings_rebuild(gw_engine *engine, gw_error *err)
{
    size_t count;
    holding *all = holdings_of(engine, &count);
    for (size_t tensor = 0; tensor < count; tensor++)
        if (all[tensor].declared && rebuild(engine, &all[tensor], err))
            return err->status;
    return GW_OK;
}
