/* Writes an engine's part of a checkpoint on a thread of its own, while the engine trains on. */
#ifndef GW_SERVER_RUNTIME_WRITER_H
#define GW_SERVER_RUNTIME_WRITER_H

#include <stdatomic.h>

#include "common/os/loop.h"
#include "server/engine/engine.h"

/* Start with it zeroed. Only the engine's thread makes calls. */
typedef struct gw_writer_thread {
    gw_engine *engine;
    gw_loop *loop;
    gw_ckpt_job *job;
    pthread_t thread;
    bool running;
    _Atomic bool cancelled;
    _Atomic bool yielding; /* steps are running, and do not wait for the save */
    gw_time rested_at;     /* in the thread's own processor time */
    gw_task finished;
    gw_ckpt_part part;
    gw_error outcome;
} gw_writer_thread;

void gw_writer_start(gw_writer_thread *writer, gw_engine *engine, gw_loop *loop, gw_ckpt_job *job);

/* Waits for the thread. The engine hears of the end when its loop next runs. */
void gw_writer_join(gw_writer_thread *writer);

#endif
