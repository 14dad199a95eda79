/*
 * Safety rests on the backend, which refuses the writes of a term that is over. The clock here only
 * makes a coordinator let go of its members by the time that another can have taken its place.
 */
#include "server/metastore/metastore.h"

#include <stdlib.h>
#include <string.h>

#include "server/metastore/backend.h"
#include "server/store/arena.h"

#define LOOK_EVERY (100 * GW_MS)
/*
 * How long others hold back for the last coordinator after an outage, and it for them after a
 * failure.
 */
#define HEAD_START GW_SECOND
#define START_PATIENCE (5 * GW_SECOND)

enum { RENEWALS_PER_LEASE = 4, ERASE_ATTEMPTS = 3 };

struct gw_metastore {
    gw_metastore_config config;
    gw_settings settings;
    gw_state_backend *backend;
    gw_task wake;
    pthread_t threads[2];
    size_t thread_count;
    uint64_t next_segment; /* only the state's thread uses it */

    pthread_mutex_t lock; /* guards the rest, and is released for each call to the backend */
    pthread_cond_t changed;
    bool closing, posted;
    gw_time polled;
    gw_error trouble;

    /* The election */
    bool wanted;    /* as last polled */
    bool looked;    /* `campaign` is up to date */
    bool incumbent; /* no other process has been the coordinator since this one */
    gw_time next_call, next_take, failed_at, valid_until;
    gw_campaign campaign;

    /* The state, in this term */
    bool loaded, unreadable, writing, whole, kept;
    gw_buf state, records;
};

static void on_wake(gw_task *task)
{
    gw_metastore *store = GW_OWNER(task, gw_metastore, wake);
    pthread_mutex_lock(&store->lock);
    bool closing = store->closing;
    store->posted = false;
    pthread_mutex_unlock(&store->lock);
    if (!closing)
        store->config.woken(store->config.owner);
}

/* Wakes the loop and both threads. Like the functions below, it is called with the lock held. */
static void announce(gw_metastore *store)
{
    if (!store->posted && store->thread_count)
        gw_loop_post(store->config.loop, &store->wake);
    store->posted = store->thread_count;
    pthread_cond_broadcast(&store->changed);
}

static void sleep_unlocked(gw_metastore *store, gw_time time)
{
    gw_time until = gw_clock() + time;
    pthread_cond_timedwait(
        &store->changed, &store->lock,
        &(struct timespec){(time_t)(until / GW_SECOND), (long)(until % GW_SECOND)});
}

static void end_term(gw_metastore *store, uint64_t term, const gw_error *why)
{
    if (!term || store->campaign.term != term)
        return;
    store->trouble = *why;
    store->campaign = (gw_campaign){0};
    store->looked = store->loaded = store->writing = store->kept = false;
    store->next_call = 0;
    if (why->status != GW_ERR_EVICTED && why->status != GW_ERR_TRANSPORT)
        store->next_take = gw_clock() + HEAD_START;
    announce(store);
}

static void check_lease(gw_metastore *store)
{
    static const gw_error late = {.status = GW_ERR_EVICTED,
                                  .text = "its lease in etcd has run out"};
    gw_error why = store->trouble.status == GW_ERR_TRANSPORT ? store->trouble : late;
    if (store->campaign.lease && gw_clock() >= store->valid_until)
        end_term(store, store->campaign.term, &why);
}

/* ---- The election's thread ---- */

static gw_status run_campaign(gw_metastore *store, bool take)
{
    gw_campaign campaign;
    gw_error err;
    pthread_mutex_unlock(&store->lock);
    gw_status status = store->backend->campaign(store->backend, take, &campaign, &err);
    pthread_mutex_lock(&store->lock);
    store->looked = !status;
    store->next_call =
        gw_clock() + (status && status != GW_ERR_TRANSPORT ? HEAD_START : LOOK_EVERY);
    store->campaign = status ? (gw_campaign){0} : campaign;
    store->valid_until = store->campaign.since + store->campaign.lease;
    if (status) {
        store->trouble = err;
        store->failed_at = gw_clock();
        store->next_take = store->incumbent ? store->next_take : gw_clock() + HEAD_START;
    } else if (store->trouble.status == GW_ERR_TRANSPORT || *campaign.holder) {
        store->trouble.status = GW_OK;
    }
    store->incumbent = store->campaign.term || (store->incumbent && !*store->campaign.holder);
    announce(store);
    return status;
}

static void renew(gw_metastore *store)
{
    uint64_t term = store->campaign.term;
    gw_time start = gw_clock(), lease = store->campaign.lease;
    gw_error err;
    pthread_mutex_unlock(&store->lock);
    gw_status status = store->backend->renew(store->backend, &err);
    pthread_mutex_lock(&store->lock);
    store->next_call = status ? gw_clock() + LOOK_EVERY : start + lease / RENEWALS_PER_LEASE;
    if (!status) {
        store->valid_until = start + lease;
        store->trouble.status = store->writing ? store->trouble.status : GW_OK;
    } else if (status == GW_ERR_TRANSPORT) {
        store->trouble = err;
        store->failed_at = gw_clock();
    } else {
        end_term(store, term, &err);
    }
}

static void *run_election(void *argument)
{
    gw_metastore *store = argument;
    pthread_mutex_lock(&store->lock);
    while (!store->closing) {
        check_lease(store);
        bool due = gw_clock() >= store->next_call &&
                   gw_clock() - store->polled < store->settings.job.dead_after / 2;
        if (due && store->campaign.term && store->campaign.lease)
            renew(store);
        else if (due && !store->campaign.term && (store->wanted || !store->looked))
            run_campaign(store, store->wanted && gw_clock() >= store->next_take);
        else
            sleep_unlocked(store, GW_TICK);
    }
    pthread_mutex_unlock(&store->lock);
    return NULL;
}

/* ---- The state's thread ---- */

static bool worth_retrying(gw_metastore *store, uint64_t term, gw_status status,
                           const gw_error *err)
{
    if (status != GW_ERR_TRANSPORT || store->closing || store->campaign.term != term)
        return false;
    store->trouble = *err;
    sleep_unlocked(store, LOOK_EVERY);
    return true;
}

static gw_status load(gw_metastore *store)
{
    uint64_t term = store->campaign.term;
    gw_segment_reader segments = {0};
    gw_error err, damage;
    pthread_mutex_unlock(&store->lock);
    gw_status status = store->backend->load(store->backend, term, &segments, &err);
    if (gw_segment_reader_end(&segments, &damage) && !status) {
        err = damage;
        status = err.status;
    }
    bool unreadable = status == GW_ERR_STORAGE || status == GW_ERR_LIMIT;
    if (unreadable)
        gw_error_set(&err, status, "cannot recover the job from %s: %s", store->backend->name,
                     err.text);
    gw_release_freed(); /* etcd's answers take several times the state */
    pthread_mutex_lock(&store->lock);
    gw_buf_free(&store->state);
    store->state = segments.state;
    store->next_segment = segments.next;
    store->unreadable = unreadable;
    store->loaded = !status && store->campaign.term == term;
    if (status && !worth_retrying(store, term, status, &err))
        end_term(store, term, &err);
    announce(store);
    return status;
}

static gw_status put(gw_metastore *store, uint64_t term, const gw_buf *segment, uint64_t keep,
                     gw_error *err)
{
    gw_status status;
    if (segment->failed)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory for the job's state");
    do {
        pthread_mutex_unlock(&store->lock);
        status = store->backend->put(store->backend, term, store->next_segment,
                                     gw_buf_bytes(segment), keep, err);
        pthread_mutex_lock(&store->lock);
    } while (worth_retrying(store, term, status, err));
    store->next_segment++;
    return status;
}

static void write_records(gw_metastore *store)
{
    uint64_t term = store->campaign.term, first = store->next_segment;
    gw_buf records = store->records, segment = {.failed = records.failed};
    bool whole = store->whole;
    size_t done = 0;
    gw_error err;
    gw_status status;
    store->records = (gw_buf){0};
    do {
        gw_segment_make(gw_buf_bytes(&records), whole, store->next_segment, &done, &segment);
        status = put(store, term, &segment, whole && done == records.size ? first : 0, &err);
    } while (!status && done < records.size);
    gw_buf_free(&records);
    gw_buf_free(&segment);
    if (status) {
        end_term(store, term, &err);
    } else if (store->campaign.term == term) {
        store->writing = false;
        store->kept = true;
        store->trouble.status = GW_OK;
        announce(store);
    }
}

static void *run_state(void *argument)
{
    gw_metastore *store = argument;
    pthread_mutex_lock(&store->lock);
    while (!store->closing) {
        if (store->campaign.term && !store->loaded)
            load(store);
        else if (store->writing)
            write_records(store);
        else
            pthread_cond_wait(&store->changed, &store->lock);
    }
    pthread_mutex_unlock(&store->lock);
    return NULL;
}

/* ---- The loop's thread ---- */

const char *gw_metastore_place(const gw_metastore *store)
{
    return store->backend->name;
}

void gw_metastore_poll(gw_metastore *store, bool wanted, gw_metastore_events *events)
{
    pthread_mutex_lock(&store->lock);
    store->polled = gw_clock();
    store->wanted = wanted;
    check_lease(store);
    *events = (gw_metastore_events){.term = store->loaded ? store->campaign.term : 0,
                                    .lease = store->campaign.lease,
                                    .state = store->state,
                                    .kept = store->kept,
                                    .gone = store->campaign.gone,
                                    .reachable = store->polled - store->failed_at,
                                    .trouble = store->trouble};
    memcpy(events->holder, store->campaign.holder, sizeof events->holder);
    store->state = (gw_buf){0};
    store->kept = false;
    pthread_mutex_unlock(&store->lock);
}

void gw_metastore_write(gw_metastore *store, uint64_t term, gw_bytes records, bool whole)
{
    pthread_mutex_lock(&store->lock);
    if (store->campaign.term == term) {
        gw_buf_free(&store->records);
        gw_buf_add(&store->records, records.data, records.size);
        store->whole = whole;
        store->writing = true;
        pthread_cond_broadcast(&store->changed);
    }
    pthread_mutex_unlock(&store->lock);
}

void gw_metastore_resign(gw_metastore *store, uint64_t term, const gw_error *why)
{
    pthread_mutex_lock(&store->lock);
    end_term(store, term, why);
    pthread_mutex_unlock(&store->lock);
}

/* ---- Life ---- */

static bool try_again(gw_status status, const gw_settings *settings, gw_time start)
{
    if (status != GW_ERR_TRANSPORT ||
        gw_clock() - start > GW_MIN(settings->job.join_timeout, START_PATIENCE))
        return false;
    gw_sleep(LOOK_EVERY);
    return true;
}

gw_status gw_metastore_probe(const gw_settings *settings, gw_error *err)
{
    gw_state_backend *backend;
    gw_campaign campaign;
    gw_status status;
    gw_time start = gw_clock();
    if (gw_etcd_backend_open(settings, 0, "", &backend, err))
        return err->status;
    do
        status = backend->campaign(backend, false, &campaign, err);
    while (try_again(status, settings, start));
    backend->close(backend);
    /* The job may have another etcd_prefix, which this user is allowed to read. */
    return campaign.denied ? GW_OK : status;
}

static gw_status create_job(gw_metastore *store, gw_error *err)
{
    gw_status status;
    gw_time start = gw_clock();
    pthread_mutex_lock(&store->lock);
    do {
        status = store->backend->create_job(store->backend, &store->trouble);
        if (!status && !(status = run_campaign(store, true)) && !store->campaign.term)
            status = gw_fail(&store->trouble, GW_ERR_STORAGE, "the job is gone from %s",
                             store->backend->name);
        status = status ? status : load(store);
    } while (try_again(status, &store->settings, start));
    *err = store->trouble;
    store->trouble.status = GW_OK;
    pthread_mutex_unlock(&store->lock);
    return status;
}

static gw_status start_threads(gw_metastore *store, gw_error *err)
{
    pthread_mutex_lock(&store->lock);
    store->polled = gw_clock();
    store->thread_count +=
        !gw_thread_start(&store->threads[0], "gw-lease", run_election, store, err);
    store->thread_count += store->thread_count &&
                           !gw_thread_start(&store->threads[1], "gw-state", run_state, store, err);
    pthread_mutex_unlock(&store->lock);
    return store->thread_count == GW_LENGTH(store->threads) ? GW_OK : err->status;
}

gw_status gw_metastore_open(const gw_metastore_config *config, gw_metastore **out, bool *unreadable,
                            gw_error *err)
{
    gw_error ignored;
    pthread_condattr_t monotonic;
    gw_metastore *store = malloc(sizeof *store);
    *unreadable = false;
    if (!store)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    *store = (gw_metastore){.config = *config,
                            .settings = *config->settings,
                            .wake.run = on_wake,
                            .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&store->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    gw_status status = *store->settings.server.etcd
                           ? gw_etcd_backend_open(&store->settings, config->job, config->address,
                                                  &store->backend, err)
                           : gw_directory_backend_open(&store->settings, &store->backend, err);
    if (!status && config->creates_job) {
        status = create_job(store, err);
        *unreadable = store->unreadable;
    }
    if (status || start_threads(store, err)) {
        gw_metastore_close(store, false, &ignored);
        return err->status;
    }
    *out = store;
    return GW_OK;
}

static gw_status erase_state(gw_metastore *store, gw_error *err)
{
    gw_status status = gw_fail(err, GW_ERR_EVICTED, "this is no longer the coordinator");
    for (int attempt = 0; store->campaign.term && attempt < ERASE_ATTEMPTS; attempt++)
        if ((status = store->backend->erase(store->backend, store->campaign.term, err)) !=
            GW_ERR_TRANSPORT)
            break;
    if (status)
        gw_error_set(err, status, "cannot remove the job's state from %s: %s", store->backend->name,
                     err->text);
    return status;
}

gw_status gw_metastore_close(gw_metastore *store, bool erase, gw_error *err)
{
    gw_status status = GW_OK;
    pthread_mutex_lock(&store->lock);
    store->closing = true;
    pthread_cond_broadcast(&store->changed);
    pthread_mutex_unlock(&store->lock);
    if (store->backend) {
        store->backend->cancel = !erase;
        for (size_t i = 0; i < store->thread_count; i++)
            pthread_join(store->threads[i], NULL);
        store->backend->cancel = false;
        status = erase ? erase_state(store, err) : GW_OK;
        store->backend->close(store->backend);
    }
    if (store->posted)
        gw_loop_drain(store->config.loop);
    gw_buf_free(&store->state);
    gw_buf_free(&store->records);
    pthread_cond_destroy(&store->changed);
    pthread_mutex_destroy(&store->lock);
    free(store);
    return status;
}
