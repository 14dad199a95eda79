/*
 * A chunk's versions, and the proposals that lead from one to the next. The owner proposes each
 * step to its followers, and makes the change only once they have. So it may publish whatever it
 * has, and a follower has the owner's version or is one change ahead.
 */
#ifndef GW_SERVER_ENGINE_REPLICATION_PROPOSALS_H
#define GW_SERVER_ENGINE_REPLICATION_PROPOSALS_H

#include "server/engine/core/chunk.h"

/* How a change or a full copy begins. */
typedef struct gw_version_head {
    uint32_t tensor, serial;       /* which tells apart the stored arrays that have had this id */
    uint64_t index, base, version; /* `base` is 0 for a full copy */
} gw_version_head;

void gw_code_version_head(gw_codec *c, gw_version_head *head);
gw_version_head gw_version_head_of(const gw_chunk *chunk, uint64_t base, uint64_t version);

/* The owned or backup shard that a head is about. NULL if its tensor is gone, or not here yet. */
gw_shard *gw_shard_meant(const gw_engine *engine, const gw_version_head *head, bool backup);

/* Empties the engine's draft, and starts it with a version head. */
gw_codec gw_draft_begin(const gw_chunk *chunk, uint64_t base, uint64_t version);

/* Copies the draft to a published block. NULL means that the engine broke. */
gw_block *gw_draft_to_block(gw_engine *engine);

/*
 * Starts tracking the followers that the view gives the chunk, which are taken to have the version
 * `followers_have`. Returns false if memory ran out.
 */
bool gw_replica_attach(gw_chunk *chunk, uint64_t followers_have);

void gw_proposal_forget(gw_chunk *chunk, gw_proposal *proposal);

/* Stops replicating the chunk, and drops its pending changes. */
void gw_replica_detach(gw_chunk *chunk);

/* Queues whatever the chunk's followers now lack. */
void gw_replica_review(gw_chunk *chunk);

/* Gives the chunk a version that no follower has, so that each is sent a full copy. */
void gw_replica_renumber(gw_chunk *chunk);

/*
 * Starts the chunk's proposal or its direct change. The caller encodes the rest of the head, and
 * calls gw_proposal_finish().
 */
gw_codec gw_proposal_begin(gw_chunk *chunk, gw_proposal *proposal, gw_change_kind kind);

/* `body` may be NULL. */
void gw_proposal_finish(gw_chunk *chunk, gw_proposal *proposal, gw_block *body);

/* Whether every attached follower has acknowledged the proposal. */
bool gw_replica_agreed(const gw_chunk *chunk);

/* Whether every attached follower has the chunk's current contents. */
bool gw_replica_safe(const gw_chunk *chunk);

/* gw_replica_safe() of every chunk. `*checked` starts at 0, and counts those that have passed. */
bool gw_shard_safe(const gw_shard *shard, uint32_t *checked);

/* Records that the owner has carried out the chunk's proposal, if there is one. */
void gw_replica_commit(gw_chunk *chunk);

#endif
