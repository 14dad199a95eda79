#include "server/runtime/service.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/config/settings_check.h"
#include "common/os/identity.h"
#include "server/checkpoint/directory.h"
#include "server/checkpoint/start.h"

#define STOP_WAIT GW_SECOND
#define SITE_LOOK_EVERY (GW_SECOND / 2)

/* ---- Sites' tokens ---- */

static gw_status read_sites(gw_service *s, gw_error *err)
{
    const char *path = s->settings->server.site_list;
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
    if (!*settings->server.site_list)
        return GW_OK;
    if (!*settings->net.token)
        return gw_fail(err, GW_ERR_INVALID,
                       "site_list needs the token that the sites' were made from: set GW_TOKEN or "
                       "token_file");
    return gw_site_list_read(settings->server.site_list, &serial, 1, err);
}

/* ---- Life ---- */

static void on_stored(gw_storage *storage, const char *path, const gw_error *outcome)
{
    gw_service *s = GW_OWNER(storage, gw_service, storage);
    if (s->coordinator)
        gw_coordinator_stored(s->coordinator, path, outcome);
    gw_coordinator_free(s->leadership.retired);
    s->leadership.retired = NULL;
}

static void on_tick(gw_task *task)
{
    gw_service *s = GW_OWNER(task, gw_service, ticker);
    if (s->leadership.metastore)
        gw_leadership_review(s);
    if (!s->coordinator && !s->storage.pending)
        gw_storage_unlock(&s->storage);
    if (!s->coordinator)
        return;
    if (s->loop->now >= s->next_site_look)
        follow_sites(s);
    gw_coordinator_tick(s->coordinator);
}

/* A directory that cannot be written should not be found out hours into the job. */
static gw_status check_checkpoint_dir(gw_settings *settings, gw_error *err)
{
    char draft[PATH_MAX], *root = settings->job.checkpoint_root;
    if (*root && (gw_absolute_path(root, root, sizeof settings->job.checkpoint_root, err) ||
                  gw_ckpt_confine(root, root, draft, err)))
        return err->status;
    if (!*settings->job.checkpoint_dir)
        return GW_OK;
    if (gw_absolute_path(settings->job.checkpoint_dir, settings->job.checkpoint_dir,
                         sizeof settings->job.checkpoint_dir, err) ||
        gw_ckpt_begin(settings->job.checkpoint_dir, draft, err))
        return gw_fail(err, GW_ERR_STORAGE, "cannot use checkpoint_dir: %s", err->text);
    gw_ckpt_discard(draft);
    return GW_OK;
}

static gw_coordinator_config configure(gw_service *s)
{
    return (gw_coordinator_config){.host = &s->storage.host,
                                   .settings = s->settings,
                                   .log = &s->log,
                                   .now = &s->loop->now,
                                   .job = s->job,
                                   .identity = s->identity,
                                   .own_process = s->own ? s->own->context.identity.process : 0,
                                   .stop_wait = *s->settings->job.checkpoint_dir ? STOP_WAIT : 0,
                                   .address = s->leadership.address};
}

gw_status gw_service_begin_job(gw_service *s, gw_error *err)
{
    gw_ckpt *restore;
    if (gw_storage_lock(&s->storage, &s->log, err) ||
        gw_ckpt_open_start(s->settings, &s->log, &restore, err))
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

/*
 * A job that is running goes on even if checkpoint_dir is locked, and each save tries the lock
 * again.
 */
gw_status gw_service_recover_job(gw_service *s, gw_bytes state, gw_error *err)
{
    if (gw_storage_lock(&s->storage, &s->log, err))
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

        .settings = settings,
        .own = config->own,
        .loop = config->loop,
        .log = {settings->log_level, "coordinator", settings->log_format},
        .ticker.run = on_tick};
    gw_storage_init(&s->storage, &(gw_storage_config){.loop = s->loop,
                                                      .settings = settings,
                                                      .job = &s->job,
                                                      .identity = s->identity,
                                                      .done = on_stored});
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
        (settings->job.coordinator_wait ? gw_leadership_start : gw_service_begin_job)(s, err)) {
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
        gw_storage_unlock(&s->storage); /* a start that failed may have locked it */
        return;
    }
    if (s->leadership.metastore) {
        gw_leadership_close(s);
    } else {
        gw_coordinator_fail(s->coordinator, GW_ERR_JOB, "the coordinator's process is ending");
        gw_coordinator_tick(s->coordinator);
    }
    gw_storage_finish(&s->storage);
    gw_list_remove(&s->ticker.link);
    gw_loop_drain(s->loop);
    gw_storage_unlock(&s->storage);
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
    if (request->hello.site.serial && s->coordinator) /* the token may be only a moment old */
        follow_sites(s);
    gw_conn *conn = gw_conn_request_welcome(request, s->loop, (gw_welcome){0});
    if (conn && s->coordinator)
        gw_coordinator_accept(s->coordinator, conn);
    else if (conn)
        gw_leadership_redirect(s, conn);
}
