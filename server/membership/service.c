#include "server/membership/service.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/identity.h"

#define STOP_WAIT GW_SECOND
#define SITE_LOOK_EVERY (GW_SECOND / 2)

/* ---- Storage ---- */

static void on_stored(gw_task *task)
{
    gw_service *service = GW_OWNER(task, gw_service, stored);
    if (service->storing)
        pthread_join(service->thread, NULL);
    service->storing = false;
    gw_coordinator_stored(service->coordinator, service->path, &service->outcome);
}

/* The commit checks again, since a link may have changed while the engines wrote. */
static gw_status begin_or_commit(gw_service *s, gw_error *err)
{
    const char *root = s->settings->checkpoint_root, *directory = s->directory;
    char resolved[PATH_MAX];
    if (*root && strcmp(directory, s->settings->checkpoint_dir) != 0) {
        if (gw_ckpt_confine(root, directory, resolved, err))
            return err->status;
        directory = resolved;
    }
    return s->manifest
               ? gw_ckpt_commit(directory, s->staging, s->manifest, s->retention, s->path, err)
               : gw_ckpt_begin(directory, s->path, err);
}

static void *store(void *argument)
{
    gw_service *s = argument;
    gw_status status = GW_OK;
    if (s->directory)
        status = begin_or_commit(s, &s->outcome);
    else
        gw_ckpt_discard(s->staging);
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
    s->retention.keep = keep;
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

/* ---- Sites' tokens ---- */

static gw_status read_sites(gw_service *s, gw_error *err)
{
    const char *path = s->settings->site_list;
    uint32_t ranks = (uint32_t)s->settings->trainers;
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

/* Pruning must not take another job's checkpoints, when someone has only forgotten --restore. */
static void spare_earlier_checkpoints(gw_service *s, const char *directory, const gw_ckpt *restore)
{
    char real[PATH_MAX];
    const char *from = restore ? gw_ckpt_path(restore) : "", *last_slash = strrchr(from, '/');
    if (!*directory || !realpath(directory, real) ||
        (last_slash == from + strlen(real) && strncmp(from, real, strlen(real)) == 0 &&
         !gw_ckpt_is_model(restore)))
        return;
    s->retention.spare = gw_ckpt_count(directory);
    if (s->retention.spare)
        gw_log(&s->log, GW_LOG_WARNING,
               "%s already has checkpoints, which this job neither restores nor prunes; pass "
               "--restore %s to resume from them",
               directory, directory);
}

gw_status gw_service_start(gw_service *s, gw_loop *loop, gw_settings *settings, const char *role,
                           uint64_t own_process, gw_error *err)
{
    gw_identity identity;
    gw_ckpt *restore = NULL;
    *s = (gw_service){.host = {begin, commit, discard},
                      .settings = settings,
                      .loop = loop,
                      .log = {settings->log_level, "coordinator", settings->log_format},
                      .ticker.run = on_tick,
                      .stored.run = on_stored};
    gw_ckpt_log_as(settings->log_format);
    if (gw_identity_make(&identity, err) || check_sites(settings, err) ||
        check_checkpoint_dir(settings, err))
        return err->status;
    bool resuming = settings->resume && gw_ckpt_exists(settings->checkpoint_dir);
    const char *start = resuming ? settings->checkpoint_dir : settings->restore;
    if (*start && gw_ckpt_open(start, &restore, err))
        return gw_fail(err, GW_ERR_STORAGE, "cannot restore: %s", err->text);
    if (settings->resume && !resuming)
        gw_log(&s->log, GW_LOG_INFO, "%s has no checkpoint to resume, so the job starts from %s",
               settings->checkpoint_dir, *start ? start : "step 0");
    spare_earlier_checkpoints(s, settings->checkpoint_dir, restore);
    snprintf(s->identity, sizeof s->identity, "%s%shost %s, pid %u", role, *role ? ", " : "",
             identity.host, identity.pid);
    gw_coordinator_config config = {&s->host,
                                    settings,
                                    &s->log,
                                    &loop->now,
                                    identity.process,
                                    s->identity,
                                    own_process,
                                    restore ? gw_ckpt_manifest(restore) : NULL,
                                    restore ? gw_ckpt_path(restore) : NULL,
                                    restore && gw_ckpt_is_model(restore),
                                    *settings->checkpoint_dir ? STOP_WAIT : 0};
    gw_status status = gw_coordinator_new(&config, &s->coordinator, err);
    if (restore)
        gw_ckpt_close(restore);
    if (!status)
        gw_loop_every_tick(loop, &s->ticker);
    return status;
}

void gw_service_stop(gw_service *s)
{
    if (!s->coordinator)
        return;
    gw_coordinator_fail(s->coordinator, GW_ERR_JOB, "the coordinator's process is ending");
    gw_coordinator_tick(s->coordinator);
    while (s->storing) {
        pthread_join(s->thread, NULL);
        s->storing = false;
        gw_loop_drain(s->loop); /* which may start the next operation */
    }
    gw_list_remove(&s->ticker.link);
    gw_loop_drain(s->loop);
    s->ending = *gw_coordinator_outcome(s->coordinator);
    gw_coordinator_free(s->coordinator);
    s->coordinator = NULL;
}

void gw_service_admit(gw_service *s, const gw_guest *guest)
{
    if (!s->coordinator || guest->hello.purpose != GW_PURPOSE_CONTROL) {
        gw_guest_refuse(guest, s->loop,
                        s->coordinator
                            ? "this is a coordinator, not a server"
                            : "this server does not host the coordinator; name the one that does");
        return;
    }
    if (guest->hello.site.serial) /* its token may be only a moment old */
        follow_sites(s);
    gw_conn *conn = gw_guest_welcome(guest, s->loop, (gw_welcome){0});
    if (conn)
        gw_coordinator_accept(s->coordinator, conn);
}
