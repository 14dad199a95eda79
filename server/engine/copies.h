/*
 * Keeping copies of chunks on other engines.
 *
 * A chunk's owner proposes each change to its followers, and makes it only once they have. So the
 * owner may publish whatever it has, and a follower is level or one change ahead. Every state has a
 * version of its own. A follower with any other than the owner's is sent a whole copy, and that one
 * rule serves a new backup, a partition on the move, a broken link and a failover.
 */
#ifndef GW_SERVER_ENGINE_COPIES_H
#define GW_SERVER_ENGINE_COPIES_H

#include "common/base/list.h"
#include "server/engine/engine.h"

enum {
    GW_FEED_WINDOW = 16, /* changes and copies that a follower has yet to answer */
    GW_AS_CREATED = 1    /* a version; 0 is that of a chunk with no contents */
};

struct gw_shard;
typedef struct gw_chunk gw_chunk;
typedef struct gw_feed gw_feed;

/* What one follower has of one chunk. */
typedef struct gw_copy {
    gw_link link; /* in its feed's queues */
    gw_chunk *chunk;
    gw_feed *feed; /* NULL if there is no such follower */
    uint64_t has;
    bool moving;   /* something is on its way to it */
    bool attached; /* changes wait for it */
    bool level;    /* it has caught up, and has been attached since */
    bool trusted;  /* by the coordinator, when this epoch began */
} gw_copy;

typedef enum {
    GW_CHANGE_SEAL,
    GW_CHANGE_APPLY,
    GW_CHANGE_VOID,
    GW_CHANGE_WRITE,
    GW_CHANGE_REPLACE
} gw_change_kind;

typedef struct gw_proposal {
    uint64_t base, version; /* that it starts from and leads to; 0 if there is none */
    gw_change_kind kind;
    gw_block *blocks[2]; /* its head, which is the chunk's own, and a body that it holds */
} gw_proposal;

/* The last push of one rank that a chunk has counted, so that a new owner can answer a repeat. */
typedef struct gw_mark {
    uint32_t step;    /* the low bits of 1 + its step */
    uint32_t outcome; /* 0, or one of the below */
} gw_mark;

enum { GW_MARK_FULL = 1, GW_MARK_DROPPED, GW_MARK_MISMATCH, GW_MARK_NONFINITE };

/* How a change or a copy begins. */
typedef struct gw_version_head {
    uint32_t tensor, serial;       /* which tells apart the stored arrays that have had this id */
    uint64_t index, base, version; /* `base` is 0 for a copy */
} gw_version_head;

/* holdings.c */
gw_version_head gw_version_head_of(const gw_chunk *chunk, uint64_t base, uint64_t version);
/* The shard or shadow that the head is about. NULL if its tensor is gone, or not here yet. */
struct gw_shard *gw_shard_meant(const struct gw_engine *engine, const gw_version_head *head,
                                bool shadow);

/* proposals.c */
void gw_code_version_head(gw_codec *codec, gw_version_head *head);
bool gw_chunk_enlist(gw_chunk *chunk, uint64_t followers_have); /* false if memory ran out */
void gw_chunk_discharge(gw_chunk *chunk);
/* Starts the chunk's proposal or its news, for the caller to describe and then to issue. */
gw_codec gw_chunk_draft(gw_chunk *chunk, gw_proposal *draft, gw_change_kind kind);
void gw_chunk_issue(gw_chunk *chunk, gw_proposal *draft, gw_block *body);
void gw_chunk_forget(gw_chunk *chunk, gw_proposal *proposal);
void gw_chunk_renumber(gw_chunk *chunk); /* gives it a version that no follower has */
void gw_chunk_review(gw_chunk *chunk);
bool gw_chunk_agreed(const gw_chunk *chunk);
void gw_chunk_commit(gw_chunk *chunk);     /* the proposal, if there is one, has been carried out */
bool gw_chunk_safe(const gw_chunk *chunk); /* every attached follower has it as it is */
/* The same of all chunks. `*checked` starts at 0, and counts those that need no second look. */
bool gw_shard_safe(const struct gw_shard *shard, uint32_t *checked);

/* changes.c: what is in a change and in a copy. The follower's calls may keep any of the blocks,
 * leaving NULL, and return false if they cannot use them. */
bool gw_chunk_may_change(gw_chunk *chunk, gw_change_kind kind); /* if not, it is tried again */
/*
 * It was changed with no proposal. Followers get the rows, which this takes over, or else a copy.
 */
void gw_chunk_written(gw_chunk *chunk, gw_block *rows);
void gw_chunk_mean_replaced(gw_chunk *chunk); /* followers get the new mean */
bool gw_chunk_follow(gw_chunk *chunk, gw_codec *head, gw_block **blocks, size_t count);
void gw_chunk_pack(gw_chunk *chunk, gw_codec *head, gw_buf *blocks); /* of gw_block * */
bool gw_chunk_unpack(gw_chunk *chunk, gw_codec *head, gw_block **blocks, size_t count);
void gw_chunk_inherit(gw_chunk *chunk, gw_chunk *from);

/* feeds.c: the owner's end of a link */
void gw_copy_enlist(gw_copy *copy);
void gw_copy_discharge(gw_copy *copy);
void gw_copy_review(gw_copy *copy);
bool gw_feeds_open(gw_engine *engine);
void gw_feeds_close(gw_engine *engine);
void gw_feed_adopt(gw_engine *engine, uint32_t follower, gw_conn *conn);
bool gw_feeds_work(gw_engine *engine); /* false if there was nothing to do */

/* follows.c: the follower's end */
bool gw_follows_open(gw_engine *engine);
void gw_follows_close(gw_engine *engine);
void gw_follows_tick(gw_engine *engine);

#endif
