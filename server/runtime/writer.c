#include "server/runtime/writer.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/config/faults.h"

/*
 * Steps come first. A nice value has no effect across sessions or control groups, so the writer
 * also sleeps in proportion to its work.
 */
enum { NICENESS = 10, REST_PER_WORK = 3 };

typedef struct receipt {
    gw_task task;
    gw_writer_thread *writer;
    const gw_ckpt_chunk *chunk;
} receipt;

static void on_receipt(gw_task *task)
{
    receipt *r = GW_OWNER(task, receipt, task);
    gw_engine_chunk_saved(r->writer->engine, r->chunk);
    r->writer->yielding = gw_engine_training(r->writer->engine);
    free(r);
}

static void rest(gw_writer_thread *writer)
{
    gw_time used = gw_clock_of(CLOCK_THREAD_CPUTIME_ID), work = used - writer->rested_at;
    if (work < GW_MS)
        return;
    writer->rested_at = used;
    if (writer->yielding)
        gw_sleep(GW_MIN(REST_PER_WORK * work, GW_TICK));
}

/* Tells the engine that it may release the chunk. If memory runs out, it holds it until the end. */
static bool on_written(void *context, const gw_ckpt_chunk *chunk)
{
    gw_writer_thread *writer = context;
    GW_FAULT_DELAY(checkpoint_delay);
    receipt *r = malloc(sizeof *r);
    if (r) {
        *r = (receipt){{.run = on_receipt}, writer, chunk};
        gw_loop_post(writer->loop, &r->task);
    }
    rest(writer);
    return !writer->cancelled;
}

static void *write_part(void *argument)
{
    gw_writer_thread *writer = argument;
    setpriority(PRIO_PROCESS, (id_t)gettid(), NICENESS); /* Linux sets this for one thread */
    writer->outcome.status = gw_ckpt_write_part(writer->job, &writer->part, &writer->outcome);
    gw_loop_post(writer->loop, &writer->finished);
    return NULL;
}

void gw_writer_join(gw_writer_thread *writer)
{
    if (writer->running)
        pthread_join(writer->thread, NULL);
    writer->running = false;
}

static void on_finished(gw_task *task)
{
    gw_writer_thread *writer = GW_OWNER(task, gw_writer_thread, finished);
    gw_writer_join(writer);
    gw_engine_part_saved(writer->engine, &writer->part, &writer->outcome);
}

void gw_writer_start(gw_writer_thread *writer, gw_engine *engine, gw_loop *loop, gw_ckpt_job *job)
{
    *writer =
        (gw_writer_thread){.engine = engine, .loop = loop, .job = job, .finished.run = on_finished};
    job->written = on_written;
    job->context = writer;
    writer->running =
        !gw_thread_start(&writer->thread, "gw-checkpoint", write_part, writer, &writer->outcome);
    if (!writer->running)
        gw_loop_post(loop, &writer->finished);
}
