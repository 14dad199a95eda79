#include "server/engine/declarations.h"

#include <stdlib.h>
#include <string.h>

#include "server/engine/core/context.h"
#include "server/engine/core/shard.h"
#include "server/engine/core/tensors.h"
#include "server/engine/replication/full_copy.h"
#include "server/engine/replication/proposals.h"
#include "server/engine/requests/leases.h"
#include "server/engine/shards.h"

static gw_status attach_followers(gw_shard *shard, uint64_t followers_have, gw_error *err)
{
    for (uint32_t i = 0; shard && i < shard->chunk_count; i++)
        if (!gw_replica_attach(&shard->chunks[i], followers_have))
            return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    return GW_OK;
}

/* ---- Declarations ---- */

/* Keeps the declaration, from which each later epoch makes the tensor's shards. */
static gw_tensor_state *add(gw_engine *engine, const gw_declaration *create)
{
    size_t count, name_bytes = strlen(create->spec.name) + 1;
    while (engine->tensors.size <= create->tensor * sizeof(gw_tensor_state) &&
           !engine->tensors.failed)
        gw_buf_add(&engine->tensors, &(gw_tensor_state){0}, sizeof(gw_tensor_state));
    gw_declaration *kept = engine->tensors.failed ? NULL : malloc(sizeof *kept + name_bytes);
    if (!kept)
        return NULL;
    *kept = *create;
    kept->spec.name = memcpy(kept + 1, create->spec.name, name_bytes);
    kept->step = 0;
    kept->text = kept->restored_as = NULL; /* later shards start empty */
    gw_tensor_state *state = gw_tensor_states(engine, &count) + create->tensor;
    state->declared = kept;
    return state;
}

gw_status gw_declarations_create(gw_engine *engine, const gw_declaration *create, gw_error *err)
{
    if (!engine->view.number || gw_tensor_state_find(engine, create->tensor))
        return gw_fail(err, GW_ERR_TRANSPORT, "the coordinator created a tensor out of turn");
    if (gw_spec_check(&create->spec, err))
        return err->status;
    gw_tensor_state *state = add(engine, create);
    if (!state)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    engine->has_quorum |= create->spec.options.quorum > 0;
    if (!gw_shard_create(engine, create, false, &state->shards[0], err) &&
        !gw_shard_create(engine, create, true, &state->shards[1], err) &&
        !attach_followers(state->shards[0], GW_AS_CREATED, err))
        return GW_OK;
    gw_declarations_drop(engine, create->tensor);
    return err->status;
}

static bool any_has_quorum(const gw_engine *engine)
{
    size_t count;
    const gw_tensor_state *all = gw_tensor_states(engine, &count);
    for (size_t tensor = 0; tensor < count; tensor++)
        if (all[tensor].declared && all[tensor].declared->spec.options.quorum)
            return true;
    return false;
}

gw_status gw_declarations_amend(gw_engine *engine, const gw_declaration *amended, gw_error *err)
{
    const gw_tensor_state *state = gw_tensor_state_find(engine, amended->tensor);
    if (gw_spec_check(&amended->spec, err))
        return err->status;
    bool had_quorum = state && state->declared->spec.options.quorum;
    if (state && state->declared->lease != amended->lease) {
        state->declared->lease = 0;
        gw_shard_end_lease(state->shards[0]);
    }
    if (state)
        gw_options_copy(&state->declared->spec.options, &amended->spec.options,
                        gw_options_procedural());
    if (had_quorum != (amended->spec.options.quorum > 0))
        engine->has_quorum = !had_quorum || any_has_quorum(engine);
    for (size_t i = 0; state && i < GW_LENGTH(state->shards); i++)
        if (state->shards[i] && gw_shard_amend(state->shards[i], &amended->spec.options, err))
            return err->status;
    return GW_OK;
}

void gw_declarations_drop(gw_engine *engine, uint32_t tensor)
{
    gw_tensor_state *state = gw_tensor_state_find(engine, tensor);
    if (!state)
        return;
    gw_shard_free(state->shards[0]);
    gw_shard_free(state->shards[1]);
    free(state->declared);
    *state = (gw_tensor_state){0};
}

void gw_declarations_free(gw_engine *engine)
{
    for (uint32_t tensor = 0; tensor < engine->tensors.size / sizeof(gw_tensor_state); tensor++)
        gw_declarations_drop(engine, tensor);
    gw_buf_free(&engine->tensors);
}

/* ---- A new epoch ---- */

/* Moves each chunk's contents from the last epoch's shards. Only a backup may start without. */
static gw_status fill(gw_shard *shard, const gw_tensor_state *old, gw_error *err)
{
    for (uint32_t i = 0; shard && i < shard->chunk_count; i++) {
        gw_chunk *chunk = &shard->chunks[i], *from = gw_shard_chunk(old->shards[0], chunk->index);
        from = from ? from : gw_shard_chunk(old->shards[1], chunk->index);
        if (from && from->replica.version)
            gw_chunk_inherit(chunk, from);
        else if (!shard->backup)
            return gw_fail(err, GW_ERR_JOB, "this server was given a part of '%s' that it lacks",
                           shard->spec.name);
    }
    return GW_OK;
}

static gw_status rebuild(gw_engine *engine, gw_tensor_state *state, gw_error *err)
{
    gw_tensor_state old = *state;
    gw_status status = GW_OK;
    state->shards[0] = state->shards[1] = NULL;
    for (size_t i = 0; i < GW_LENGTH(state->shards) && !status; i++)
        if (!(status = gw_shard_create(engine, state->declared, i, &state->shards[i], err)))
            status = fill(state->shards[i], &old, err);
    gw_shard_free(old.shards[0]);
    gw_shard_free(old.shards[1]);
    if (status || !state->shards[0])
        return status;
    gw_shard_recover(state->shards[0]);
    return attach_followers(state->shards[0], 0, err);
}

gw_status gw_declarations_rebuild(gw_engine *engine, gw_error *err)
{
    size_t count;
    gw_tensor_state *all = gw_tensor_states(engine, &count);
    for (size_t tensor = 0; tensor < count; tensor++)
        if (all[tensor].declared && rebuild(engine, &all[tensor], err))
            return err->status;
    return GW_OK;
}
