/*
 * The state of mode=rounds. Nothing of a site's model is summed until the coordinator says that the
 * site counts, so each chunk is kept as it came: in memory while the budget lasts, and then on
 * disk. This module finds and frees that room.
 */
#ifndef GW_SERVER_ENGINE_MODES_ROUNDS_ROUND_H
#define GW_SERVER_ENGINE_MODES_ROUNDS_ROUND_H

#include "common/proto/rounds.h"
#include "server/engine/core/shard.h"

enum { GW_READ_AHEAD = 16 }; /* chunks that may be on their way back from the disk */

/* One site's chunk for the open round. */
typedef struct gw_uploaded {
    gw_span memory;    /* empty if it is on disk */
    uint64_t offset;   /* 1 + its place in the spill file; 0 if it has none */
    uint64_t checksum; /* of one on disk */
    uint32_t push;     /* the number of the last push that confirmed it; 0 if there is no chunk */
} gw_uploaded;

typedef enum { GW_UPLOAD_NONE, GW_UPLOAD_PENDING, GW_UPLOAD_FINISHED } gw_upload_state;

/* One site's upload to one shard. The chunks outlive the process that sent them. */
typedef struct gw_upload {
    gw_shard *shard;
    uint32_t rank;
    gw_uploaded *chunks;
    uint32_t writing; /* chunks on their way to the disk */

    /* Its latest push. */
    gw_queue_entry entry; /* in its lane's queue while it can use a buffer */
    gw_upload_state state;
    uint32_t number, incarnation, cursor;
    uint32_t confirmed; /* chunks that it has sent, or matched by checksum */
    uint64_t serial, op, round;
    uint64_t nonfinite_at; /* the index of its first element that is not finite */
    gw_status status;
} gw_upload;

/* A buffer's payload on its way to the disk. */
typedef struct gw_buffer_write {
    gw_spill_job job;
    uint32_t rank;
} gw_buffer_write;

typedef struct gw_chunk_read {
    gw_spill_job job;
    bool done;
} gw_chunk_read;

/* A place in the order of summing: shard by shard, chunk by chunk, rank by rank. */
typedef struct gw_place {
    gw_shard *shard; /* NULL at the end */
    uint32_t position, site;
} gw_place;

typedef struct gw_rounds {
    bool known;    /* the coordinator has said which round is open */
    uint64_t open; /* the number of rounds that it has closed */

    uint64_t in_memory, memory_limit, on_disk;
    gw_buffer_write *writes; /* for each buffer */
    gw_spill_job clearing;
    bool is_clearing, has_spilled;
    gw_error trouble; /* the latest failure to write to the disk */

    /* The round that is being applied. Uploads for the next wait meanwhile. */
    bool applying;
    gw_counted *sites; /* those that counted, with a weight above 0 */
    uint32_t site_count;
    double weight;
    gw_place summed, read; /* `read` runs ahead */
    gw_chunk_read reads[GW_READ_AHEAD];
    uint64_t reads_begun, reads_used;
    char *buffers; /* a chunk for each read, and three for the arithmetic */
} gw_rounds;

/* The size of a site's chunk, both on the wire and as it is kept. */
static inline uint32_t gw_upload_bytes(const gw_chunk *chunk)
{
    return chunk->shard->options.compress ? gw_delta_bytes(chunk->elements)
                                          : gw_plane_bytes(chunk, GW_PLANE_VALUES);
}

/* Gives the engine its `rounds`. Returns false if memory ran out. */
bool gw_rounds_open(gw_engine *engine);

/* Does nothing under another mode. */
void gw_rounds_free(gw_engine *engine);

/* Frees what every site has uploaded for the chunk. */
void gw_uploads_release(gw_chunk *chunk);

void gw_uploads_free(gw_shard *shard);

/*
 * Finds room for a chunk, in memory or on disk. One that is sent again keeps its place, so a round
 * takes at most one model for each site.
 */
void gw_uploaded_place(gw_engine *engine, gw_uploaded *kept, uint32_t bytes);

#endif
