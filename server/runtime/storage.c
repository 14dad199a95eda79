#include "server/runtime/storage.h"

#include <stdio.h>
#include <string.h>

#include "server/checkpoint/directory.h"
#include "server/coordinator/snapshot/commit.h"

static gw_status take_lock(gw_storage *s, gw_ckpt_lock *lock, const char *directory, gw_error *err)
{
    return gw_ckpt_lock_take(lock, directory, *s->config.job, s->config.identity, err);
}

gw_status gw_storage_lock(gw_storage *s, const gw_logger *log, gw_error *err)
{
    const char *directory = s->config.settings->job.checkpoint_dir;
    if (!*directory)
        return GW_OK;
    if (take_lock(s, &s->lock, directory, err))
        return gw_fail(err, err->status, "cannot use checkpoint_dir: %s", err->text);
    if (!s->lock.held)
        gw_log(log, GW_LOG_WARNING,
               "the file system of %s has no locks, so nothing keeps a second job out of it; mount "
               "it with flock support",
               directory);
    return GW_OK;
}

void gw_storage_unlock(gw_storage *s)
{
    gw_ckpt_lock_release(&s->lock);
    gw_ckpt_lock_release(&s->save_lock);
}

/* ---- The operation's thread ---- */

/* The directory is confined again at the commit, since a link may have changed meanwhile. */
static gw_status begin_or_commit(gw_storage *s, gw_error *err)
{
    const char *root = s->config.settings->job.checkpoint_root, *directory = s->directory;
    char resolved[PATH_MAX];
    bool own = strcmp(directory, s->config.settings->job.checkpoint_dir) == 0;
    if (*root && !own) {
        if (gw_ckpt_confine(root, directory, resolved, err))
            return err->status;
        directory = resolved;
    }
    if (take_lock(s, own ? &s->lock : &s->save_lock, directory, err))
        return gw_fail(err, GW_ERR_STORAGE, "%s", err->text);
    if (s->operation == GW_STORAGE_BEGIN)
        return gw_ckpt_begin(directory, s->path, err);
    gw_manifest manifest = *s->manifest;
    manifest.job = *s->config.job;
    return gw_ckpt_commit(directory, s->draft, &manifest, s->keep, s->path, err);
}

/*
 * Looks for the last coordinator's checkpoint. Its draft is removed first, so that a
 * coordinator that still runs cannot commit it afterwards.
 */
static gw_status find_committed(gw_storage *s, gw_error *err)
{
    gw_ckpt_latest latest;
    gw_ckpt *newest;
    gw_ckpt_discard(s->draft);
    if (gw_ckpt_find_latest(s->directory, &latest, err) ||
        gw_ckpt_open(latest.committed, &newest, err))
        return err->status;
    bool same = gw_manifest_digest(gw_ckpt_manifest(newest)) == s->sought;
    snprintf(s->path, sizeof s->path, "%s", gw_ckpt_path(newest));
    gw_ckpt_close(newest);
    return same ? GW_OK : gw_fail(err, GW_ERR_STORAGE, "it was not committed");
}

static gw_status perform(gw_storage *s, gw_error *err)
{
    switch (s->operation) {
    case GW_STORAGE_RECALL:
        return find_committed(s, err);
    case GW_STORAGE_DISCARD:
        gw_ckpt_discard(s->draft);
        return GW_OK;
    default:
        return begin_or_commit(s, err);
    }
}

static void *run(void *argument)
{
    gw_storage *s = argument;
    gw_status status = perform(s, &s->outcome);
    if (status || s->operation != GW_STORAGE_BEGIN) /* the save is over */
        gw_ckpt_lock_release(&s->save_lock);
    s->outcome.status = status;
    gw_loop_post(s->config.loop, &s->stored);
    return NULL;
}

/* ---- The loop's thread ---- */

static void join(gw_storage *s)
{
    if (s->running)
        pthread_join(s->thread, NULL);
    s->running = false;
}

static void on_ended(gw_task *task)
{
    gw_storage *s = GW_OWNER(task, gw_storage, stored);
    join(s);
    s->pending = false;
    s->config.done(s, s->path, &s->outcome);
}

static void start(gw_storage *s, gw_storage_operation operation, const char *directory,
                  const char *draft)
{
    s->operation = operation;
    s->directory = directory;
    s->draft = draft;
    s->pending = true;
    s->running = !gw_thread_start(&s->thread, "gw-storage", run, s, &s->outcome);
    if (!s->running)
        gw_loop_post(s->config.loop, &s->stored);
}

static void begin(gw_coordinator_host *host, const char *directory)
{
    start(GW_OWNER(host, gw_storage, host), GW_STORAGE_BEGIN, directory, NULL);
}

static void commit(gw_coordinator_host *host, const char *directory, const char *draft,
                   const gw_manifest *manifest, uint64_t keep)
{
    gw_storage *s = GW_OWNER(host, gw_storage, host);
    s->manifest = manifest;
    s->keep = keep;
    start(s, GW_STORAGE_COMMIT, directory, draft);
}

static void discard(gw_coordinator_host *host, const char *draft)
{
    start(GW_OWNER(host, gw_storage, host), GW_STORAGE_DISCARD, NULL, draft);
}

static void recall(gw_coordinator_host *host, const char *directory, const char *draft,
                   uint64_t digest)
{
    gw_storage *s = GW_OWNER(host, gw_storage, host);
    s->sought = digest;
    start(s, GW_STORAGE_RECALL, directory, draft);
}

void gw_storage_init(gw_storage *s, const gw_storage_config *config)
{
    *s = (gw_storage){
        .host = {.begin = begin, .commit = commit, .discard = discard, .recall = recall},
        .config = *config,
        .stored.run = on_ended};
}

void gw_storage_finish(gw_storage *s)
{
    while (s->running) {
        join(s);
        gw_loop_drain(s->config.loop); /* which may start the next operation */
    }
}
