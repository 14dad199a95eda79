#include "server/runtime/spill.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* About twice this much of the file is in the page cache. */
enum { CACHED_BYTES = 64 << 20 };

struct gw_spill {
    const char *directory;
    gw_engine *engine;
    gw_loop *loop;
    pthread_t thread;
    gw_task courier;

    /* Only the spill's thread uses these. */
    int fd;
    uint64_t cached;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t wanted;
    gw_link queued, finished;
    bool closing, posted;
};

/* ---- The file. These return an errno value. ---- */

static int create(gw_spill *spill)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/gradwire-staging-XXXXXX", spill->directory);
    spill->fd = mkostemp(path, O_CLOEXEC);
    return spill->fd < 0 || unlink(path) ? errno : 0;
}

static int transfer(const gw_spill *spill, const gw_spill_job *job)
{
    for (size_t done = 0; done < job->bytes;) {
        char *data = (char *)job->data + done;
        off_t at = (off_t)(job->offset + done);
        ssize_t moved = job->kind == GW_SPILL_WRITE ? pwrite(spill->fd, data, job->bytes - done, at)
                                                    : pread(spill->fd, data, job->bytes - done, at);
        if (!moved || (moved < 0 && errno != EINTR))
            return moved ? errno : EIO;
        done += moved > 0 ? (size_t)moved : 0;
    }
    return 0;
}

/* Waits for the last batch of writes, drops what is clean, and so starts the next batch. */
static int shed_cache(gw_spill *spill, uint32_t bytes)
{
    spill->cached += bytes;
    if (spill->cached < CACHED_BYTES)
        return 0;
    spill->cached = 0;
    if (sync_file_range(spill->fd, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE) &&
        (errno == EIO || errno == ENOSPC))
        return errno;
    posix_fadvise(spill->fd, 0, 0, POSIX_FADV_DONTNEED);
    return 0;
}

static int perform(gw_spill *spill, const gw_spill_job *job)
{
    int code = spill->fd < 0 ? create(spill) : 0;
    if (code)
        return code;
    if (job->kind == GW_SPILL_CLEAR) {
        spill->cached = 0;
        return ftruncate(spill->fd, 0) ? errno : 0;
    }
    code = transfer(spill, job);
    return code ? code : shed_cache(spill, job->bytes);
}

static gw_status explain(const gw_spill *spill, gw_spill_kind kind, int code, gw_error *err)
{
    if (kind == GW_SPILL_READ)
        return gw_fail(err, GW_ERR_STORAGE, "cannot read back an upload that is staged in %s: %s",
                       spill->directory, gw_errno_text(code));
    return gw_fail(err, GW_ERR_STORAGE,
                   "cannot stage uploads in %s: %s; name a staging_dir with room for every site's "
                   "model, or raise budget",
                   spill->directory, gw_errno_text(code));
}

/* ---- The thread ---- */

/* Waits for jobs, and takes them all. False once the spill is closing. */
static bool take_batch(gw_spill *spill, gw_link *batch)
{
    pthread_mutex_lock(&spill->lock);
    while (!spill->closing && gw_list_empty(&spill->queued))
        pthread_cond_wait(&spill->wanted, &spill->lock);
    gw_list_take(batch, &spill->queued);
    bool open = !spill->closing;
    pthread_mutex_unlock(&spill->lock);
    return open;
}

static void hand_back(gw_spill *spill, gw_spill_job *job)
{
    pthread_mutex_lock(&spill->lock);
    gw_list_add(&spill->finished, &job->link);
    if (!spill->posted)
        gw_loop_post(spill->loop, &spill->courier);
    spill->posted = true;
    pthread_mutex_unlock(&spill->lock);
}

/*
 * Reads jump between the sites' uploads, so the kernel cannot read ahead unless it is told of them.
 */
static void *serve(void *argument)
{
    gw_spill *spill = argument;
    for (gw_link batch; take_batch(spill, &batch);) {
        GW_LIST_EACH (job, &batch, const gw_spill_job, link)
            if (job->kind == GW_SPILL_READ)
                posix_fadvise(spill->fd, (off_t)job->offset, job->bytes, POSIX_FADV_WILLNEED);
        for (gw_link *link; (link = gw_list_pop(&batch));) {
            gw_spill_job *job = GW_OWNER(link, gw_spill_job, link);
            job->code = perform(spill, job);
            hand_back(spill, job);
        }
    }
    return NULL;
}

static void deliver(gw_task *task)
{
    gw_spill *spill = GW_OWNER(task, gw_spill, courier);
    gw_link finished;
    gw_error outcome;
    pthread_mutex_lock(&spill->lock);
    gw_list_take(&finished, &spill->finished);
    spill->posted = false;
    pthread_mutex_unlock(&spill->lock);
    for (gw_link *link; !spill->closing && (link = gw_list_pop(&finished));) {
        gw_spill_job *job = GW_OWNER(link, gw_spill_job, link);
        outcome.status = job->code ? explain(spill, job->kind, job->code, &outcome) : GW_OK;
        gw_engine_spilled(spill->engine, job, &outcome);
    }
}

void gw_spill_submit(gw_spill *spill, gw_spill_job *job)
{
    if (!spill) /* the worker is stopping */
        return;
    pthread_mutex_lock(&spill->lock);
    gw_list_add(&spill->queued, &job->link);
    pthread_mutex_unlock(&spill->lock);
    pthread_cond_signal(&spill->wanted);
}

/* ---- Life ---- */

static void destroy(gw_spill *spill)
{
    if (spill->fd >= 0)
        close(spill->fd);
    pthread_cond_destroy(&spill->wanted);
    pthread_mutex_destroy(&spill->lock);
    free(spill);
}

gw_status gw_spill_open(const char *directory, gw_engine *engine, gw_loop *loop, gw_spill **out,
                        gw_error *err)
{
    gw_spill *spill = malloc(sizeof *spill);
    if (!spill)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    *spill = (gw_spill){.directory = *directory ? directory : "/var/tmp",
                        .engine = engine,
                        .loop = loop,
                        .courier.run = deliver,
                        .fd = -1};
    pthread_mutex_init(&spill->lock, NULL);
    pthread_cond_init(&spill->wanted, NULL);
    gw_list_init(&spill->queued);
    gw_list_init(&spill->finished);
    int code = *directory ? create(spill) : 0;
    if (code ? explain(spill, GW_SPILL_WRITE, code, err)
             : gw_thread_start(&spill->thread, "gw-staging", serve, spill, err)) {
        destroy(spill);
        return err->status;
    }
    *out = spill;
    return GW_OK;
}

void gw_spill_close(gw_spill *spill)
{
    if (!spill)
        return;
    pthread_mutex_lock(&spill->lock);
    spill->closing = true;
    pthread_mutex_unlock(&spill->lock);
    pthread_cond_signal(&spill->wanted);
    pthread_join(spill->thread, NULL);
    gw_loop_drain(spill->loop);
    destroy(spill);
}
