/*
 * An engine owns some chunks of every tensor, gathers their gradients and serves their values.
 * It takes messages and a clock and does no I/O; one thread makes every call.
 */
#ifndef GW_SERVER_ENGINE_H
#define GW_SERVER_ENGINE_H

#include "common/base/list.h"
#include "server/checkpoint/files.h"
#include "server/optim/kernels.h"
#include "server/store/blocks.h"

typedef struct gw_engine gw_engine;

typedef enum { GW_SPILL_WRITE, GW_SPILL_READ, GW_SPILL_CLEAR } gw_spill_kind;

/* Work on the file that has the uploads for which the budget has no room. */
typedef struct gw_spill_job {
    gw_spill_kind kind;
    uint64_t offset;
    void *data;
    uint32_t bytes;
    gw_link link; /* this and `code` are the host's */
    int code;
} gw_spill_job;

/* What an engine needs of the world. None of these may call back into it. */
typedef struct gw_engine_host {
    /* Passes a message to the coordinator. */
    void (*tell)(struct gw_engine_host *host, const gw_msg *msg);
    /* Reads first values or restored state. GW_ERR_NO_VALUES if `source` lacks the tensor. */
    gw_status (*read)(struct gw_engine_host *host, const char *source, const gw_spec *spec,
                      gw_plane plane, uint64_t first, uint64_t count, void *out, uint64_t *updates,
                      gw_error *err);
    /* Reads one bucket of a restored table. */
    gw_status (*read_bucket)(struct gw_engine_host *host, const char *source, const gw_spec *spec,
                             uint32_t bucket, gw_bucket_reader *reader, gw_error *err);
    /*
     * Starts writing held chunks. The host reports with gw_engine_chunk_saved(), and always ends
     * with gw_engine_part_saved(); the job is valid until then. `written` and `context` are the
     * host's.
     */
    void (*save)(struct gw_engine_host *host, gw_ckpt_job *job);
    void (*cancel_save)(struct gw_engine_host *host);
    /* Has gw_engine_resume() called, once queued messages have left and input has been read. */
    void (*resume_soon)(struct gw_engine_host *host);
    /* For mode=rounds. Jobs are done in order, and each ends with gw_engine_spilled(). */
    void (*spill)(struct gw_engine_host *host, gw_spill_job *job);
} gw_engine_host;

typedef struct gw_engine_config {
    gw_engine_host *host;
    /* Takes over a connection that sent PROBE in place of OPEN. May be NULL. */
    void (*probed)(gw_engine_host *host, gw_conn *conn);
    gw_dialer *dialer;            /* to the engines that it follows */
    const char *coordinator_host; /* for servers whose address has none */
    gw_heap *heap;
    const gw_kernels *kernels;
    const gw_settings *settings;
    const gw_logger *log;
    const gw_time *now;
    uint32_t server, index; /* `index` counts within the server */
    gw_span inbox;          /* `slots` times chunk_size, which trainers may write */
    uint32_t slots;
    uint64_t quota; /* for old versions that are still held */
} gw_engine_config;

/* NULL if memory ran out. */
gw_engine *gw_engine_new(const gw_engine_config *config);

/* No save may be running. Takes NULL. */
void gw_engine_free(gw_engine *engine);

/* Adopts an authenticated connection, which becomes a lane when it sends OPEN. */
void gw_engine_accept(gw_engine *engine, gw_conn *conn);

/* A message from the coordinator. */
void gw_engine_control(gw_engine *engine, const gw_msg *msg);

void gw_engine_tick(gw_engine *engine);
void gw_engine_resume(gw_engine *engine);
void gw_engine_spilled(gw_engine *engine, gw_spill_job *job, const gw_error *outcome);

/* Whether gradients are arriving, and nothing waits for the save that is being written. */
bool gw_engine_training(const gw_engine *engine);

void gw_engine_chunk_saved(gw_engine *engine, const gw_ckpt_chunk *chunk);
void gw_engine_part_saved(gw_engine *engine, const gw_ckpt_part *part, const gw_error *outcome);

#endif
