/*
 * What an engine is given when it is made: its settings, its memory, and a host that does its I/O.
 */
#ifndef GW_SERVER_ENGINE_CORE_HOST_H
#define GW_SERVER_ENGINE_CORE_HOST_H

#include "server/checkpoint/files.h"
#include "server/optim/kernels.h"
#include "server/store/blocks.h"

typedef enum { GW_SPILL_WRITE, GW_SPILL_READ, GW_SPILL_CLEAR } gw_spill_kind;

/* An operation on the spill file, which has the uploads that do not fit in memory. */
typedef struct gw_spill_job {
    gw_spill_kind kind;
    uint64_t offset;
    void *data;
    uint32_t bytes;
    gw_link link; /* this and `code` are the host's */
    int code;
} gw_spill_job;

/* The engine's way to the outside. None of these may call back into the engine. */
typedef struct gw_engine_host {
    /* Passes a message to the coordinator. */
    void (*tell)(struct gw_engine_host *host, const gw_msg *msg);
    /* Reads initial values or restored state. GW_ERR_NO_VALUES if `source` lacks the tensor. */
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
    gw_span inbox;          /* the receive pool's memory, which trainers may write */
    uint32_t buffer_count;  /* the number of buffers in it, each of chunk_size */
    uint64_t quota;         /* bytes, for replaced blocks that a reader or a snapshot still holds */
} gw_engine_config;

#endif
