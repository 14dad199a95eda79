#include "client/device/copier.h"

#include <sys/prctl.h>
#include <time.h>

#include "common/math/finite.h"

/*
 * Events are polled, because a driver's callbacks stall their stream and do not run after a fault.
 */
#define SHORTEST_NAP (GW_MS / 100)

#define LONGEST_NAP (GW_MS / 2)

enum { STALLS_NOTED = 16 };

typedef struct worker {
    gw_copier *copier;
    gw_link pending;
    gw_time moved; /* when a job last came or ended */
    const gw_driver *driver;
    void *context, *before; /* that this thread has entered */
} worker;

static void leave(worker *w)
{
    if (w->context)
        w->driver->leave(w->before);
    w->context = NULL;
}

static int enter(worker *w, const gw_copier_job *job)
{
    const gw_driver *driver = job->device->driver;
    if (w->context == job->context)
        return 0;
    leave(w);
    if (driver->prepare_thread && driver != w->driver)
        driver->prepare_thread();
    w->driver = driver;
    int code = driver->enter(job->context, &w->before);
    w->context = code ? NULL : job->context;
    return code;
}

static void finish(worker *w, gw_copier_job *job)
{
    gw_device_context *device = job->device;
    bool copies = job->kind <= GW_JOB_TO_DEVICE;
    if (job->code && copies && w->context)
        device->driver->stream_wait(job->stream); /* the copy itself may be under way */
    if (job->event && copies && gw_buf_reserve(&device->spare_events, sizeof(void *)))
        gw_buf_add(&device->spare_events, &job->event, sizeof(void *));
    else if (job->event)
        device->driver->event_free(job->event);
    w->moved = gw_clock();
    gw_list_remove(&job->done.link);
    gw_loop_post(w->copier->loop, &job->done);
}

static int start_copy(gw_copier_job *job)
{
    gw_device_context *device = job->device;
    const gw_driver *driver = device->driver;
    gw_buf *spare = &device->spare_events;
    int code = 0;
    job->stream = device->streams[job->kind];
    if (spare->size)
        memcpy(&job->event, spare->data + (spare->size -= sizeof(void *)), sizeof(void *));
    else
        code = driver->event_new(&job->event);
    if (!code)
        code = driver->copy((gw_direction)job->kind, job->to, job->from, job->bytes, job->stream);
    return code ? code : driver->event_record(job->event, job->stream);
}

/* `to` is GW_SCANNED_BYTES of host memory. */
static int scan(gw_copier_job *job)
{
    const gw_driver *driver = job->device->driver;
    void *stream = job->device->streams[GW_TO_HOST];
    size_t width = gw_dtype_size(job->dtype);
    for (size_t at = 0; at < job->bytes && job->found * width == at; at += GW_SCANNED_BYTES) {
        size_t bytes = GW_MIN(job->bytes - at, (size_t)GW_SCANNED_BYTES);
        int code = driver->copy(GW_TO_HOST, job->to, (const char *)job->from + at, bytes, stream);
        if (code || (code = driver->stream_wait(stream)))
            return code;
        job->found += gw_find_nonfinite(job->dtype, job->dtype, job->to, bytes / width);
    }
    return 0;
}

/*
 * Every flush in the batch was queued after its own write had landed, so one for each device serves
 * them all.
 */
static void start_all(worker *w, gw_link *batch)
{
    const gw_device_context *flushed = NULL;
    for (gw_link *link; (link = gw_list_pop(batch));) {
        gw_copier_job *job = GW_OWNER(link, gw_copier_job, done.link);
        bool flushes = job->kind == GW_JOB_FLUSH, scans = job->kind == GW_JOB_SCAN;
        job->code = enter(w, job);
        if (!job->code && job->kind <= GW_JOB_TO_DEVICE) {
            job->code = start_copy(job);
        } else if (!job->code && scans) {
            job->code = scan(job);
        } else if (!job->code && flushes && job->device != flushed) {
            job->code = job->device->driver->flush();
            flushed = job->code ? NULL : job->device;
        }
        if (job->code || flushes || scans)
            finish(w, job);
        else
            gw_list_add(&w->pending, link);
        w->moved = gw_clock();
    }
}

static bool behind_any(const gw_copier_job *job, const gw_copier_job *const *stalls, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (stalls[i]->stream == job->stream && stalls[i]->context == job->context &&
            pthread_equal(stalls[i]->thread, job->thread))
            return true;
    return false;
}

/* A stream's jobs end in order, so only the first unfinished one of each is polled. */
static void poll_all(worker *w)
{
    const gw_copier_job *stalls[STALLS_NOTED];
    size_t count = 0;
    GW_LIST_EACH (job, &w->pending, gw_copier_job, done.link) {
        bool reached = false, abandoned = job->abandoned;
        if (!abandoned && behind_any(job, stalls, count))
            continue;
        job->code = enter(w, job);
        if (!job->code)
            job->code = w->driver->event_reached(job->event, &reached);
        job->device->stuck |= abandoned && !reached;
        if (reached || abandoned || job->code)
            finish(w, job);
        else if (count < STALLS_NOTED)
            stalls[count++] = job;
    }
}

/* A nap is an eighth of the wait so far, which bounds both the delay and the polling. */
static void nap(worker *w)
{
    gw_time now = gw_clock(), length = (now - w->moved) / 8;
    gw_time end = now + GW_MAX(SHORTEST_NAP, GW_MIN(length, LONGEST_NAP));
    pthread_cond_timedwait(&w->copier->woken, &w->copier->lock,
                           &(struct timespec){(time_t)(end / GW_SECOND), (long)(end % GW_SECOND)});
}

/* False when it is time to stop. */
static bool take_batch(worker *w, gw_link *batch)
{
    gw_copier *copier = w->copier;
    bool idle = gw_list_empty(&w->pending);
    pthread_mutex_lock(&copier->lock);
    while (idle && gw_list_empty(&copier->queue) && !copier->stopping)
        pthread_cond_wait(&copier->woken, &copier->lock);
    if (!idle && gw_list_empty(&copier->queue))
        nap(w);
    gw_list_take(batch, &copier->queue);
    pthread_mutex_unlock(&copier->lock);
    return !idle || !gw_list_empty(batch);
}

static void *work(void *argument)
{
    worker w = {.copier = argument};
    gw_link batch;
    gw_list_init(&w.pending);
    prctl(PR_SET_TIMERSLACK, (unsigned long)(SHORTEST_NAP / 10));
    while (take_batch(&w, &batch)) {
        start_all(&w, &batch);
        poll_all(&w);
    }
    leave(&w);
    return NULL;
}

static void dismantle(gw_copier *copier)
{
    pthread_cond_destroy(&copier->woken);
    pthread_mutex_destroy(&copier->lock);
    copier->running = false;
}

gw_status gw_copier_start(gw_copier *copier, gw_loop *loop, gw_error *err)
{
    pthread_condattr_t monotonic;
    *copier = (gw_copier){.loop = loop, .lock = PTHREAD_MUTEX_INITIALIZER, .running = true};
    gw_list_init(&copier->queue);
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&copier->woken, &monotonic);
    pthread_condattr_destroy(&monotonic);
    gw_status status = gw_thread_start(&copier->thread, "gw-device", work, copier, err);
    if (status)
        dismantle(copier);
    return status;
}

void gw_copier_add(gw_copier *copier, gw_copier_job *job)
{
    pthread_mutex_lock(&copier->lock);
    gw_list_add(&copier->queue, &job->done.link);
    pthread_mutex_unlock(&copier->lock);
    pthread_cond_signal(&copier->woken);
}

void gw_copier_stop(gw_copier *copier)
{
    if (!copier->running)
        return;
    pthread_mutex_lock(&copier->lock);
    copier->stopping = true;
    pthread_mutex_unlock(&copier->lock);
    pthread_cond_signal(&copier->woken);
    pthread_join(copier->thread, NULL);
    dismantle(copier);
}
