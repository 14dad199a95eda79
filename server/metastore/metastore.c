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
/* Of the last coordinator after an outage, or of others after its failure. */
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
    uint64_t next_piece; /* the state's thread's */

    pthread_mutex_t lock; /* guards the rest, and is released for each call to the backend */
    pthread_cond_t changed;
    bool closing, posted, wanted, looked, incumbent;
    gw_time polled, next_call, next_take, failed_at, valid_until;
    gw_claim claim;
    gw_error trouble;
    bool loaded, writing, whole, kept; /* in this term */
    gw_buf state, records;
};

static void on_wake(gw_task *task)
{
    gw_metastore *k = GW_OWNER(task, gw_metastore, wake);
    pthread_mutex_lock(&k->lock);
    bool closing = k->closing;
    k->posted = false;
    pthread_mutex_unlock(&k->lock);
    if (!closing)
        k->config.woken(k->config.owner);
}

static void announce(gw_metastore *k)
{
    if (!k->posted && k->thread_count)
        gw_loop_post(k->config.loop, &k->wake);
    k->posted = k->thread_count;
    pthread_cond_broadcast(&k->changed);
}

static void rest(gw_metastore *k, gw_time time)
{
    gw_time until = gw_clock() + time;
    pthread_cond_timedwait(
        &k->changed, &k->lock,
        &(struct timespec){(time_t)(until / GW_SECOND), (long)(until % GW_SECOND)});
}

static void end_term(gw_metastore *k, uint64_t term, const gw_error *why)
{
    if (!term || k->claim.term != term)
        return;
    k->trouble = *why;
    k->claim = (gw_claim){0};
    k->looked = k->loaded = k->writing = k->kept = false;
    k->next_call = 0;
    if (why->status != GW_ERR_EVICTED && why->status != GW_ERR_TRANSPORT)
        k->next_take = gw_clock() + HEAD_START;
    announce(k);
}

static void check_lease(gw_metastore *k)
{
    static const gw_error late = {GW_ERR_EVICTED, "its lease in etcd has run out"};
    gw_error why = k->trouble.status == GW_ERR_TRANSPORT ? k->trouble : late;
    if (k->claim.lease && gw_clock() >= k->valid_until)
        end_term(k, k->claim.term, &why);
}

/* ---- The term's thread ---- */

static gw_status look(gw_metastore *k, bool take)
{
    gw_claim claim;
    gw_error err;
    pthread_mutex_unlock(&k->lock);
    gw_status status = k->backend->claim(k->backend, take, &claim, &err);
    pthread_mutex_lock(&k->lock);
    k->looked = !status;
    k->next_call = gw_clock() + (status && status != GW_ERR_TRANSPORT ? HEAD_START : LOOK_EVERY);
    k->claim = status ? (gw_claim){0} : claim;
    k->valid_until = k->claim.since + k->claim.lease;
    if (status) {
        k->trouble = err;
        k->failed_at = gw_clock();
        k->next_take = k->incumbent ? k->next_take : gw_clock() + HEAD_START;
    } else if (k->trouble.status == GW_ERR_TRANSPORT || *claim.holder) {
        k->trouble.status = GW_OK;
    }
    k->incumbent = k->claim.term || (k->incumbent && !*k->claim.holder);
    announce(k);
    return status;
}

static void renew(gw_metastore *k)
{
    uint64_t term = k->claim.term;
    gw_time start = gw_clock(), lease = k->claim.lease;
    gw_error err;
    pthread_mutex_unlock(&k->lock);
    gw_status status = k->backend->renew(k->backend, &err);
    pthread_mutex_lock(&k->lock);
    k->next_call = status ? gw_clock() + LOOK_EVERY : start + lease / RENEWALS_PER_LEASE;
    if (!status) {
        k->valid_until = start + lease;
        k->trouble.status = k->writing ? k->trouble.status : GW_OK;
    } else if (status == GW_ERR_TRANSPORT) {
        k->trouble = err;
        k->failed_at = gw_clock();
    } else {
        end_term(k, term, &err);
    }
}

static void *stand(void *argument)
{
    gw_metastore *k = argument;
    pthread_mutex_lock(&k->lock);
    while (!k->closing) {
        check_lease(k);
        bool due =
            gw_clock() >= k->next_call && gw_clock() - k->polled < k->settings.dead_after / 2;
        if (due && k->claim.term && k->claim.lease)
            renew(k);
        else if (due && !k->claim.term && (k->wanted || !k->looked))
            look(k, k->wanted && gw_clock() >= k->next_take);
        else
            rest(k, GW_TICK);
    }
    pthread_mutex_unlock(&k->lock);
    return NULL;
}

/* ---- The state's thread ---- */

static bool worth_retrying(gw_metastore *k, uint64_t term, gw_status status, const gw_error *err)
{
    if (status != GW_ERR_TRANSPORT || k->closing || k->claim.term != term)
        return false;
    k->trouble = *err;
    rest(k, LOOK_EVERY);
    return true;
}

static gw_status load(gw_metastore *k)
{
    uint64_t term = k->claim.term;
    gw_assembly pieces = {0};
    gw_error err, damage;
    pthread_mutex_unlock(&k->lock);
    gw_status status = k->backend->load(k->backend, term, &pieces, &err);
    if (gw_assembly_end(&pieces, &damage) && !status) {
        err = damage;
        status = err.status;
    }
    if (status == GW_ERR_STORAGE || status == GW_ERR_LIMIT)
        gw_error_set(&err, status, "cannot recover the job from %s: %s", k->backend->name,
                     err.text);
    gw_release_freed(); /* etcd's answers take several times the state */
    pthread_mutex_lock(&k->lock);
    gw_buf_free(&k->state);
    k->state = pieces.state;
    k->next_piece = pieces.next;
    k->loaded = !status && k->claim.term == term;
    if (status && !worth_retrying(k, term, status, &err))
        end_term(k, term, &err);
    announce(k);
    return status;
}

static gw_status put(gw_metastore *k, uint64_t term, const gw_buf *piece, uint64_t keep,
                     gw_error *err)
{
    gw_status status;
    if (piece->failed)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory for the job's state");
    do {
        pthread_mutex_unlock(&k->lock);
        status = k->backend->put(k->backend, term, k->next_piece, gw_buf_bytes(piece), keep, err);
        pthread_mutex_lock(&k->lock);
    } while (worth_retrying(k, term, status, err));
    k->next_piece++;
    return status;
}

static void write_records(gw_metastore *k)
{
    uint64_t term = k->claim.term, first = k->next_piece;
    gw_buf records = k->records, piece = {.failed = records.failed};
    bool whole = k->whole;
    size_t done = 0;
    gw_error err;
    gw_status status;
    k->records = (gw_buf){0};
    do {
        gw_piece_make(gw_buf_bytes(&records), whole, k->next_piece, &done, &piece);
        status = put(k, term, &piece, whole && done == records.size ? first : 0, &err);
    } while (!status && done < records.size);
    gw_buf_free(&records);
    gw_buf_free(&piece);
    if (status) {
        end_term(k, term, &err);
    } else if (k->claim.term == term) {
        k->writing = false;
        k->kept = true;
        k->trouble.status = GW_OK;
        announce(k);
    }
}

static void *store(void *argument)
{
    gw_metastore *k = argument;
    pthread_mutex_lock(&k->lock);
    while (!k->closing) {
        if (k->claim.term && !k->loaded)
            load(k);
        else if (k->writing)
            write_records(k);
        else
            pthread_cond_wait(&k->changed, &k->lock);
    }
    pthread_mutex_unlock(&k->lock);
    return NULL;
}

/* ---- The loop's thread ---- */

const char *gw_metastore_place(const gw_metastore *k)
{
    return k->backend->name;
}

void gw_metastore_poll(gw_metastore *k, bool wanted, gw_metastore_events *news)
{
    pthread_mutex_lock(&k->lock);
    k->polled = gw_clock();
    k->wanted = wanted;
    check_lease(k);
    *news = (gw_metastore_events){.term = k->loaded ? k->claim.term : 0,
                                  .lease = k->claim.lease,
                                  .state = k->state,
                                  .kept = k->kept,
                                  .gone = k->claim.gone,
                                  .reachable = k->polled - k->failed_at,
                                  .trouble = k->trouble};
    memcpy(news->holder, k->claim.holder, sizeof news->holder);
    k->state = (gw_buf){0};
    k->kept = false;
    pthread_mutex_unlock(&k->lock);
}

void gw_metastore_write(gw_metastore *k, uint64_t term, gw_bytes records, bool whole)
{
    pthread_mutex_lock(&k->lock);
    if (k->claim.term == term) {
        gw_buf_free(&k->records);
        gw_buf_add(&k->records, records.data, records.size);
        k->whole = whole;
        k->writing = true;
        pthread_cond_broadcast(&k->changed);
    }
    pthread_mutex_unlock(&k->lock);
}

void gw_metastore_resign(gw_metastore *k, uint64_t term, const gw_error *why)
{
    pthread_mutex_lock(&k->lock);
    end_term(k, term, why);
    pthread_mutex_unlock(&k->lock);
}

/* ---- Life ---- */

static bool try_again(gw_status status, const gw_settings *settings, gw_time start)
{
    if (status != GW_ERR_TRANSPORT ||
        gw_clock() - start > GW_MIN(settings->join_timeout, START_PATIENCE))
        return false;
    gw_sleep(LOOK_EVERY);
    return true;
}

gw_status gw_metastore_probe(const gw_settings *settings, gw_error *err)
{
    gw_state_backend *backend;
    gw_claim claim;
    gw_status status;
    gw_time start = gw_clock();
    if (gw_etcd_backend_open(settings, 0, "", &backend, err))
        return err->status;
    do
        status = backend->claim(backend, false, &claim, err);
    while (try_again(status, settings, start));
    backend->close(backend);
    /* Only the job knows the prefix that this user may read. */
    return status && strstr(err->text, "permission denied") ? GW_OK : status;
}

static gw_status found(gw_metastore *k, gw_error *err)
{
    gw_status status;
    gw_time start = gw_clock();
    pthread_mutex_lock(&k->lock);
    do {
        status = k->backend->found(k->backend, &k->trouble);
        if (!status && !(status = look(k, true)) && !k->claim.term)
            status =
                gw_fail(&k->trouble, GW_ERR_STORAGE, "the job is gone from %s", k->backend->name);
        status = status ? status : load(k);
    } while (try_again(status, &k->settings, start));
    *err = k->trouble;
    k->trouble.status = GW_OK;
    pthread_mutex_unlock(&k->lock);
    return status;
}

static gw_status start_threads(gw_metastore *k, gw_error *err)
{
    pthread_mutex_lock(&k->lock);
    k->polled = gw_clock();
    k->thread_count += !gw_thread_start(&k->threads[0], "gw-lease", stand, k, err);
    k->thread_count +=
        k->thread_count && !gw_thread_start(&k->threads[1], "gw-state", store, k, err);
    pthread_mutex_unlock(&k->lock);
    return k->thread_count == GW_LENGTH(k->threads) ? GW_OK : err->status;
}

gw_status gw_metastore_open(const gw_metastore_config *config, gw_metastore **out, gw_error *err)
{
    gw_error ignored;
    pthread_condattr_t monotonic;
    gw_metastore *k = malloc(sizeof *k);
    if (!k)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    *k = (gw_metastore){.config = *config,
                        .settings = *config->settings,
                        .wake.run = on_wake,
                        .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&k->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    if ((*k->settings.etcd
             ? gw_etcd_backend_open(&k->settings, config->job, config->address, &k->backend, err)
             : gw_directory_backend_open(&k->settings, &k->backend, err)) ||
        (config->founding && found(k, err)) || start_threads(k, err)) {
        gw_metastore_close(k, false, &ignored);
        return err->status;
    }
    *out = k;
    return GW_OK;
}

static gw_status erase_state(gw_metastore *k, gw_error *err)
{
    gw_status status = gw_fail(err, GW_ERR_EVICTED, "this is no longer the coordinator");
    for (int attempt = 0; k->claim.term && attempt < ERASE_ATTEMPTS; attempt++)
        if ((status = k->backend->erase(k->backend, k->claim.term, err)) != GW_ERR_TRANSPORT)
            break;
    if (status)
        gw_error_set(err, status, "cannot remove the job's state from %s: %s", k->backend->name,
                     err->text);
    return status;
}

gw_status gw_metastore_close(gw_metastore *k, bool erase, gw_error *err)
{
    gw_status status = GW_OK;
    pthread_mutex_lock(&k->lock);
    k->closing = true;
    pthread_cond_broadcast(&k->changed);
    pthread_mutex_unlock(&k->lock);
    if (k->backend) {
        k->backend->hurry = !erase;
        for (size_t i = 0; i < k->thread_count; i++)
            pthread_join(k->threads[i], NULL);
        k->backend->hurry = false;
        status = erase ? erase_state(k, err) : GW_OK;
        k->backend->close(k->backend);
    }
    if (k->posted)
        gw_loop_drain(k->config.loop);
    gw_buf_free(&k->state);
    gw_buf_free(&k->records);
    pthread_cond_destroy(&k->changed);
    pthread_mutex_destroy(&k->lock);
    free(k);
    return status;
}
