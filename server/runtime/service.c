#include "server/runtime/service.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/config/settings_check.h"
#include "common/os/identity.h"
#include "server/checkpoint/directory.h"
#include "server/checkpoint/start.h"
#include "server/coordinator/snapshot/commit.h"

#define STOP_WAIT GW_SECOND
#define SITE_LOOK_EVERY (GW_SECOND / 2)

/* ---- Storage ---- */

static gw_status take_lock(gw_service *s, gw_ckpt_lock *lock, const char *directory, gw_error *err)
{
    return gw_ckpt_lock_take(lock, directory, s->job, s->identity, err);
}

static void release_locks(gw_service *s)
{
    gw_ckpt_lock_release(&s->lock);
    gw_ckpt_lock_release(&s->save_lock);
}

static void on_stored(gw_task *task)
{
    gw_service *service = GW_OWNER(task, gw_service, stored);
    if (service->storing)
        pthread_join(service->thread, NULL);
    service->storing = service->pending = false;
    if (service->coordinator)
        gw_coordinator_stored(service->coordinator, service->path, &service->outcome);
    gw_coordinator_free(service->leadership.retired);
    service->leadership.retired = NULL;
}

/* The commit checks again, since a link may have changed while the engines wrote. */
static gw_status begin_or_commit(gw_service *s, gw_error *err)
{
    const char *root = s->settings->checkpoint_root, *directory = s->directory;
    char resolved[PATH_MAX];
    bool own = strcmp(directory, s->settings->checkpoint_dir) == 0;
    if (*root && !own) {
        if (gw_ckpt_confine(root, directory, resolved, err))
            return err->status;
        directory = resolved;
    }
    if (take_lock(s, own ? &s->lock : &s->save_lock, directory, err))
        return gw_fail(err, GW_ERR_STORAGE, "%s", err->text);
    if (!s->manifest)
        return gw_ckpt_begin(directory, s->path, err);
    gw_manifest manifest = *s->manifest;
    manifest.job = s->job;
    return gw_ckpt_commit(directory, s->staging, &manifest, s->keep, s->path, err);
}

/* With its staging directory gone, the last coordinator cannot commit any more. */
static gw_status find_committed(gw_service *s, gw_error *err)
{
    gw_ckpt_latest latest;
    gw_ckpt *newest;
    gw_ckpt_discard(s->staging);
    if (gw_ckpt_find_latest(s->directory, &latest, err) ||
        gw_ckpt_open(latest.committed, &newest, err))
        return err->status;
    bool same = gw_manifest_digest(gw_ckpt_manifest(newest)) == s->sought;
    snprintf(s->path, sizeof s->path, "%s", gw_ckpt_path(newest));
    gw_ckpt_close(newest);
    return same ? GW_OK : gw_fail(err, GW_ERR_STORAGE, "it was not committed");
}

static void *store(void *argument)
{
    gw_service *s = argument;
    gw_status status = GW_OK;
    if (s->directory && s->staging && !s->manifest)
        status = find_committed(s, &s->outcome);
    else if (s->directory)
        status = begin_or_commit(s, &s->outcome);
    else
        gw_ckpt_discard(s->staging);
    if (status || s->staging) /* all but a save's successful start */
        gw_ckpt_lock_release(&s->save_lock);
    s->outcome.status = status;
    gw_loop_post(s->loop, &s->stored);
    return NULL;
}

static void commit(gw_coordinator_host *host, const char *directory, const char *staging,
                   const gw_manifest *manifest, uint64_t keep)
{
    gw_service *s = GW_OWNER(host, gw_service, host);
    s->directory = directory;
    s->staging = staging;
    s->manifest = manifest;
    s->keep = keep;
    s->pending = true;
    s->storing = !gw_thread_start(&s->thread, "gw-storage", store, s, &s->outcome);
    if (!s->storing)
        gw_loop_post(s->loop, &s->stored);
}

static void begin(gw_coordinator_host *host, const char *directory)
{
    commit(host, directory, NULL, NULL, 0);
}

static void discard(gw_coordinator_host *host, const char *staging)
{
    commit(host, NULL, staging, NULL, 0);
}

static void recall(gw_coordinator_host *host, const char *directory, const char *staging,
                   uint64_t digest)
{
    GW_OWNER(host, gw_service, host)->sought = digest;
    commit(host, directory, staging, NULL, 0);
}

/* ---- Sites' tokens ---- */

static gw_status read_sites(gw_service *s, gw_error *err)
{
    const char *path = s->settings->site_list;
    uint32_t ranks = gw_rank_count(s->settings);
    s->next_site_look = s->loop->now + SITE_LOOK_EVERY;
    if (!*path || !gw_site_list_changed(path, &s->site_list))
        return GW_OK;
    uint32_t *serials = calloc(ranks, sizeof *serials);
    gw_status status = serials ? gw_site_list_read(path, serials, ranks, err)
                               : gw_fail(err, GW_ERR_LIMIT, "out of memory for site_list");
    if (!status)
        gw_coordinator_list_sites(s->coordinator, serials);
    free(serials);
    return status;
}

static void follow_sites(gw_service *s)
{
    gw_error err;
    if (read_sites(s, &err))
        gw_log(&s->log, GW_LOG_ERROR, "%s; the list stays as it was last read", err.text);
}

static gw_status check_sites(const gw_settings *settings, gw_error *err)
{
    uint32_t serial;
    if (!*settings->site_list)
        return GW_OK;
    if (!*settings->token)
        return gw_fail(err, GW_ERR_INVALID,
                       "site_list needs the token that the sites' were made from: set GW_TOKEN or "
                       "token_file");
    return gw_site_list_read(settings->site_list, &serial, 1, err);
}

/* ---- Life ---- */

static void on_tick(gw_task *task)
{
    gw_service *s = GW_OWNER(task, gw_service, ticker);
    if (s->leadership.metastore)
        gw_leadership_review(s);
    if (!s->coordinator && !s->pending)
        release_locks(s);
    if (!s->coordinator)
        return;
    if (s->loop->now >= s->next_site_look)
        follow_sites(s);
    gw_coordinator_tick(s->coordinator);
}

/* A directory that cannot be written should not be found out hours into the job. */
static gw_status check_checkpoint_dir(gw_settings *settings, gw_error *err)
{
    char staging[PATH_MAX], *root = settings->checkpoint_root;
    if (*root && (gw_absolute_path(root, root, sizeof settings->checkpoint_root, err) ||
                  gw_ckpt_confine(root, root, staging, err)))
        return err->status;
    if (!*settings->checkpoint_dir)
        return GW_OK;
    if (gw_absolute_path(settings->checkpoint_dir, settings->checkpoint_dir,
                         sizeof settings->checkpoint_dir, err) ||
        gw_ckpt_begin(settings->checkpoint_dir, staging, err))
        return gw_fail(err, GW_ERR_STORAGE, "cannot use checkpoint_dir: %s", err->text);
    gw_ckpt_discard(staging);
    return GW_OK;
}

static gw_status lock_checkpoint_dir(gw_service *s, gw_error *err)
{
    const char *directory = s->settings->checkpoint_dir;
    if (!*directory)
        return GW_OK;
    if (take_lock(s, &s->lock, directory, err))
        return gw_fail(err, err->status, "cannot use checkpoint_dir: %s", err->text);
    if (!s->lock.held)
        gw_log(&s->log, GW_LOG_WARNING,
               "the file system of %s has no locks, so nothing keeps a second job out of it; mount "
               "it with flock support",
               directory);
    return GW_OK;
}

static gw_coordinator_config configure(gw_service *s)
{
    return (gw_coordinator_config){.host = &s->host,
                                   .settings = s->settings,
                                   .log = &s->log,
                                   .now = &s->loop->now,
                                   .job = s->job,
                                   .identity = s->identity,
                                   .own_process = s->own ? s->own->context.identity.process : 0,
                                   .stop_wait = *s->settings->checkpoint_dir ? STOP_WAIT : 0,
                                   .address = s->leadership.address};
}

gw_status gw_service_begin_job(gw_service *s, gw_error *err)
{
    gw_ckpt *restore;
    if (lock_checkpoint_dir(s, err) || gw_ckpt_open_start(s->settings, &s->log, &restore, err))
        return err->status;
    gw_coordinator_config config = configure(s);
    config.restore = restore ? gw_ckpt_manifest(restore) : NULL;
    config.restore_path = restore ? gw_ckpt_path(restore) : NULL;
    config.restore_is_model = restore && gw_ckpt_is_model(restore);
    gw_status status = gw_coordinator_new(&config, &s->coordinator, err);
    if (restore)
        gw_ckpt_close(restore);
    return status;
}

/* A job that is running goes on without the lock, and each of its saves tries again. */
gw_status gw_service_recover_job(gw_service *s, gw_bytes state, gw_error *err)
{
    if (lock_checkpoint_dir(s, err))
        gw_log(&s->log, GW_LOG_WARNING, "%s", err->text);
    gw_coordinator_config config = configure(s);
    config.state = state;
    return gw_coordinator_new(&config, &s->coordinator, err);
}

static gw_status prepare(gw_service *s, const gw_service_config *config, gw_error *err)
{
    gw_settings *settings = config->settings;
    gw_identity identity;
    *s = (gw_service){
        .host = {.begin = begin, .commit = commit, .discard = discard, .recall = recall},
        .settings = settings,
        .own = config->own,
        .loop = config->loop,
        .log = {settings->log_level, "coordinator", settings->log_format},
        .ticker.run = on_tick,
        .stored.run = on_stored};
    gw_ckpt_log_as(settings->log_format);
    gw_address_format(&config->address, s->leadership.address);
    if (gw_identity_make(&identity, err))
        return err->status;
    s->job = s->process = identity.process;
    snprintf(s->identity, sizeof s->identity, "%s%shost %s, pid %u", config->role,
             *config->role ? ", " : "", identity.host, identity.pid);
    return GW_OK;
}

gw_status gw_service_start(gw_service *s, const gw_service_config *config, gw_error *err)
{
    gw_settings *settings = config->settings;
    if (prepare(s, config, err) || gw_settings_finish_coordinator(settings, s->own, err) ||
        check_sites(settings, err) || check_checkpoint_dir(settings, err) ||
        (settings->coordinator_wait ? gw_leadership_found : gw_service_begin_job)(s, err)) {
        gw_service_stop(s);
        return err->status;
    }
    gw_loop_every_tick(s->loop, &s->ticker);
    return GW_OK;
}

gw_status gw_service_stand_by(gw_service *s, const gw_service_config *config, gw_error *err)
{
    if (prepare(s, config, err))
        return err->status;
    s->job = s->own->job;
    if (gw_leadership_stand_by(s, err))
        return err->status;
    gw_loop_every_tick(s->loop, &s->ticker);
    return GW_OK;
}

void gw_service_stop(gw_service *s)
{
    if (!s->coordinator && !s->leadership.metastore) {
        release_locks(s); /* of a start that failed */
        return;
    }
    if (s->leadership.metastore) {
        gw_leadership_close(s);
    } else {
        gw_coordinator_fail(s->coordinator, GW_ERR_JOB, "the coordinator's process is ending");
        gw_coordinator_tick(s->coordinator);
    }
    while (s->storing) {
        pthread_join(s->thread, NULL);
        s->storing = false;
        gw_loop_drain(s->loop); /* which may start the next operation */
    }
    gw_list_remove(&s->ticker.link);
    gw_loop_drain(s->loop);
    release_locks(s);
    if (s->coordinator)
        s->ending = *gw_coordinator_outcome(s->coordinator);
    gw_coordinator_free(s->coordinator);
    s->coordinator = NULL;
}

void gw_service_admit(gw_service *s, const gw_conn_request *request)
{
    if (s->leadership.metastore) /* the process may have just woken from a stop */
        gw_leadership_review(s);
    if ((!s->coordinator && !s->leadership.metastore) ||
        request->hello.purpose != GW_PURPOSE_CONTROL) {
        gw_conn_request_refuse(
            request, s->loop,
            s->coordinator || s->leadership.metastore
                ? "this is a coordinator, not a server"
                : "this server does not host the coordinator; name the one that does");
        return;
    }
    s->leadership.visited = true;
    if (request->hello.site.serial && s->coordinator) /* its token may be only a moment old */
        follow_sites(s);
    gw_conn *conn = gw_conn_request_welcome(request, s->loop, (gw_welcome){0});
    if (conn && s->coordinator)
        gw_coordinator_accept(s->coordinator, conn);
    else if (conn)
        gw_leadership_redirect(s, conn);
}
