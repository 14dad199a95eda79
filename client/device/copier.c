#include "client/device/copier.h"

#include <sys/prctl.h>

#include "common/math/finite.h"

/* Events are polled: a driver's callbacks do not run after a fault, and stall their stream. */
#define SHORTEST_NAP (GW_MS / 100)
#define LONGEST_NAP (GW_MS / 2)

enum { STALLS_NOTED = 16 };

typedef struct worker {
    gw_copier *copier;
    gw_link pending;
    gw_time moved; /* when a chore last came or ended */
    const gw_driver *driver;
    void *context, *before; /* that this thread has entered */
} worker;

static void leave(worker *w)
{
    if (w->context)
        w->driver->leave(w->before);
    w->context = NULL;
}

static int enter(worker *w, const gw_chore *chore)
{
    const gw_driver *driver = chore->unit->driver;
    if (w->context == chore->context)
        return 0;
    leave(w);
    if (driver->prepare_thread && driver != w->driver)
        driver->prepare_thread();
    w->driver = driver;
    int code = driver->enter(chore->context, &w->before);
    w->context = code ? NULL : chore->context;
    return code;
}

static void finish(worker *w, gw_chore *chore)
{
    gw_unit *unit = chore->unit;
    bool copies = chore->kind <= GW_CHORE_TO_DEVICE;
    if (chore->code && copies && w->context)
        unit->driver->stream_wait(chore->stream); /* the copy itself may be under way */
    if (chore->event && copies && gw_buf_reserve(&unit->spare_events, sizeof(void *)))
        gw_buf_add(&unit->spare_events, &chore->event, sizeof(void *));
    else if (chore->event)
        unit->driver->event_free(chore->event);
    w->moved = gw_clock();
    gw_list_remove(&chore->done.link);
    gw_loop_post(w->copier->loop, &chore->done);
}

static int start_copy(gw_chore *chore)
{
    gw_unit *unit = chore->unit;
    const gw_driver *driver = unit->driver;
    gw_buf *spare = &unit->spare_events;
    int code = 0;
    chore->stream = unit->streams[chore->kind];
    if (spare->size)
        memcpy(&chore->event, spare->data + (spare->size -= sizeof(void *)), sizeof(void *));
    else
        code = driver->event_new(&chore->event);
    if (!code)
        code = driver->copy((gw_direction)chore->kind, chore->to, chore->from, chore->bytes,
                            chore->stream);
    return code ? code : driver->event_record(chore->event, chore->stream);
}

/* `to` is GW_SCANNED_BYTES of host memory. */
static int scan(gw_chore *chore)
{
    const gw_driver *driver = chore->unit->driver;
    void *stream = chore->unit->streams[GW_TO_HOST];
    size_t width = gw_dtype_size(chore->dtype);
    for (size_t at = 0; at < chore->bytes && chore->found * width == at; at += GW_SCANNED_BYTES) {
        size_t bytes = GW_MIN(chore->bytes - at, (size_t)GW_SCANNED_BYTES);
        int code =
            driver->copy(GW_TO_HOST, chore->to, (const char *)chore->from + at, bytes, stream);
        if (code || (code = driver->stream_wait(stream)))
            return code;
        chore->found += gw_find_nonfinite(chore->dtype, chore->dtype, chore->to, bytes / width);
    }
    return 0;
}

/* Every chore of a batch came after its own write had landed, so one flush serves them all. */
static void start_all(worker *w, gw_link *batch)
{
    const gw_unit *flushed = NULL;
    for (gw_link *link; (link = gw_list_pop(batch));) {
        gw_chore *chore = GW_OWNER(link, gw_chore, done.link);
        bool flushes = chore->kind == GW_CHORE_FLUSH, scans = chore->kind == GW_CHORE_SCAN;
        chore->code = enter(w, chore);
        if (!chore->code && chore->kind <= GW_CHORE_TO_DEVICE) {
            chore->code = start_copy(chore);
        } else if (!chore->code && scans) {
            chore->code = scan(chore);
        } else if (!chore->code && flushes && chore->unit != flushed) {
            chore->code = chore->unit->driver->flush();
            flushed = chore->code ? NULL : chore->unit;
        }
        if (chore->code || flushes || scans)
            finish(w, chore);
        else
            gw_list_add(&w->pending, link);
        w->moved = gw_clock();
    }
}

static bool behind_any(const gw_chore *chore, const gw_chore *const *stalls, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (stalls[i]->stream == chore->stream && stalls[i]->context == chore->context &&
            pthread_equal(stalls[i]->thread, chore->thread))
            return true;
    return false;
}

/* Of each stream, only the first unfinished chore is asked about. */
static void poll_all(worker *w)
{
    const gw_chore *stalls[STALLS_NOTED];
    size_t count = 0;
    GW_LIST_EACH (chore, &w->pending, gw_chore, done.link) {
        bool reached = false, abandoned = chore->abandoned;
        if (!abandoned && behind_any(chore, stalls, count))
            continue;
        chore->code = enter(w, chore);
        if (!chore->code)
            chore->code = w->driver->event_reached(chore->event, &reached);
        chore->unit->stuck |= abandoned && !reached;
        if (reached || abandoned || chore->code)
            finish(w, chore);
        else if (count < STALLS_NOTED)
            stalls[count++] = chore;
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

void gw_copier_add(gw_copier *copier, gw_chore *chore)
{
    pthread_mutex_lock(&copier->lock);
    gw_list_add(&copier->queue, &chore->done.link);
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
