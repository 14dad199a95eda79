#include "server/engine/core/context.h"

#include "server/engine/core/shard.h"

void gw_engine_tell(gw_engine *engine, const gw_msg *msg)
{
    engine->config.host->tell(engine->config.host, msg);
}

void gw_engine_break(gw_engine *engine, const gw_shard *shard, const gw_error *why)
{
    gw_error text = *why;
    if (shard)
        gw_error_set(&text, why->status, "cannot update '%s': %s", shard->spec.name, why->text);
    gw_msg leave = gw_outcome_msg(GW_MSG_LEAVE, why->status, text.text);
    if (!engine->broken)
        gw_engine_tell(engine, &leave);
    engine->broken = true;
}

void gw_engine_out_of_memory(gw_engine *engine)
{
    gw_engine_break(engine, NULL, &(gw_error){.status = GW_ERR_LIMIT, .text = "out of memory"});
}

gw_block *gw_engine_block(gw_engine *engine, uint32_t bytes, bool published)
{
    gw_error err;
    gw_block *block = gw_block_new(&engine->store, bytes, published, &err);
    if (!block)
        gw_engine_break(engine, NULL, &err);
    return block;
}
