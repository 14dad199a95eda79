#include "server/engine/data/update.h"

#include "server/engine/core/chunk.h"
#include "server/engine/core/sum.h"
#include "server/engine/data/dense.h"
#include "server/engine/data/sparse.h"
#include "server/engine/data/staged.h"

bool gw_chunk_apply(gw_chunk *chunk, bool aborted, double scale)
{
    return chunk->bucket ? gw_sparse_apply(chunk, aborted) : gw_dense_apply(chunk, aborted, scale);
}

void gw_chunk_clear(gw_chunk *chunk)
{
    gw_sum_clear(chunk);
    gw_list_remove(&chunk->stalled);
    gw_staged_clear(chunk);
}
