/* An engine under mode=rounds. uploads.c stages what sites push, and rounds.c applies it. */
#ifndef GW_SERVER_ENGINE_ROUNDS_H
#define GW_SERVER_ENGINE_ROUNDS_H

#include "common/proto/rounds.h"
#include "server/engine/state.h"

enum { GW_READ_AHEAD = 16 };

/* One site's chunk for the open round. */
typedef struct gw_staged {
    gw_span memory;    /* or else it is on disk, */
    uint64_t offset;   /* at one less than this; 0 if it has no place there */
    uint64_t checksum; /* of one on disk */
    uint32_t push;     /* the number of the last push that vouched for it; 0 if there is no chunk */
} gw_staged;

typedef enum { GW_UPLOAD_NONE, GW_UPLOAD_PENDING, GW_UPLOAD_FINISHED } gw_upload_state;

/* One site's dealings with one shard. The chunks outlive the process that sent them. */
struct gw_upload {
    gw_shard *shard;
    uint32_t rank;
    gw_staged *chunks;
    uint32_t writing; /* of them, to disk */

    /* Its latest push. */
    gw_turn turn; /* in its lane's queue while it can use a slot */
    gw_upload_state state;
    uint32_t number, incarnation, cursor, vouched;
    uint64_t serial, op, round, detail;
    gw_status status;
};

/* A slot's payload on its way to the disk. */
typedef struct gw_slot_write {
    gw_spill_job job;
    uint32_t rank;
} gw_slot_write;

typedef struct gw_chunk_read {
    gw_spill_job job;
    bool done;
} gw_chunk_read;

/* A place in the order of summing: shard by shard, chunk by chunk, rank by rank. */
typedef struct gw_place {
    gw_shard *shard; /* NULL at the end */
    uint32_t position, site;
} gw_place;

struct gw_rounds {
    bool known;    /* the coordinator has said which round is open */
    uint64_t open; /* the number of rounds that it has closed */

    uint64_t in_memory, memory_limit, on_disk;
    gw_slot_write *writes; /* for each slot */
    gw_spill_job clearing;
    bool is_clearing, has_spilled;
    gw_error trouble; /* the disk's latest */

    /* The round that is being applied. Uploads for the next wait meanwhile. */
    bool applying;
    gw_counted *sites; /* those that counted, with a weight above 0 */
    uint32_t site_count;
    double weight;
    gw_place summed, read;
    gw_chunk_read reads[GW_READ_AHEAD];
    uint64_t reads_begun, reads_used;
    char *buffers; /* a chunk for each read, and three for the arithmetic */
};

/* On the wire, and staged. */
static inline uint32_t gw_upload_bytes(const gw_chunk *chunk)
{
    return chunk->shard->options.compress ? gw_delta_bytes(chunk->elements)
                                          : gw_plane_bytes(chunk, GW_PLANE_VALUES);
}

/* rounds.c */
bool gw_rounds_open(gw_engine *engine); /* false if memory ran out */
void gw_rounds_free(gw_engine *engine);
void gw_on_round(gw_engine *engine, const gw_round_news *news);
bool gw_rounds_work(gw_engine *engine); /* false if there is none to be done now */

/* uploads.c. Handlers return false for a breach of protocol. */
bool gw_on_upload(gw_lane *lane, gw_seat *seat, const gw_transfer *push);
bool gw_on_keep(gw_lane *lane, const gw_transfer *keep);
void gw_on_upload_data(gw_lane *lane, gw_slot *slot);
void gw_uploads_grant(gw_lane *lane);
void gw_uploads_review(gw_engine *engine); /* a round has closed, or has been applied */
void gw_uploads_written(gw_engine *engine, gw_spill_job *job, const gw_error *outcome);
void gw_uploads_release(gw_chunk *chunk);
void gw_uploads_free(gw_shard *shard);

/* means.c: the arithmetic of a round on one chunk */
void gw_mean_add(gw_chunk *chunk, uint32_t site, const void *upload);
bool gw_mean_apply(gw_chunk *chunk); /* false if it must wait for the quota */

#endif
