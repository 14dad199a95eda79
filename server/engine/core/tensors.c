#include "server/engine/core/tensors.h"

#include "server/engine/core/context.h"

gw_tensor_state *gw_tensor_states(const gw_engine *engine, size_t *count)
{
    *count = engine->tensors.size / sizeof(gw_tensor_state);
    return (gw_tensor_state *)(void *)engine->tensors.data;
}

gw_tensor_state *gw_tensor_state_find(const gw_engine *engine, uint32_t tensor)
{
    size_t count;
    gw_tensor_state *all = gw_tensor_states(engine, &count);
    return tensor < count && all[tensor].declared ? all + tensor : NULL;
}

gw_shard *gw_shard_find(const gw_engine *engine, uint32_t tensor)
{
    const gw_tensor_state *state = gw_tensor_state_find(engine, tensor);
    return state ? state->shards[0] : NULL;
}
