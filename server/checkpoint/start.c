#include "server/checkpoint/start.h"

#include <stdlib.h>

#include "server/checkpoint/directory.h"
#include "server/checkpoint/io.h"
#include "server/checkpoint/open.h"

static bool same_file(const char *left, const char *right)
{
    struct stat a, b;
    return stat(left, &a) == 0 && stat(right, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

/* Whether `path` is `directory` or lies directly in it, by its name or by where a link leads. */
static bool lies_in(const char *directory, const char *path)
{
    char parent[PATH_MAX];
    gw_error ignored;
    gw_path_parent(path, parent);
    return same_file(directory, path) || same_file(directory, parent) ||
           (gw_path_join(path, "..", parent, &ignored) == GW_OK && same_file(directory, parent));
}

static bool has_job(const char *directory, uint64_t job)
{
    char path[PATH_MAX];
    gw_ckpt_list list;
    gw_manifest head;
    gw_error ignored;
    bool found = false;
    gw_ckpt_list_read(directory, &list, &ignored);
    for (size_t i = 0; !found && i < list.count; i++)
        found = gw_ckpt_id_path(directory, list.ids[i], path, &ignored) == GW_OK &&
                gw_ckpt_peek(path, &head) && head.job == job;
    free(list.ids);
    return found;
}

/* Whether `start` is one of the directory's checkpoints, or was saved by the job of one of them. */
static bool belongs_to(const char *directory, const gw_ckpt *start)
{
    uint64_t job = gw_ckpt_manifest(start)->job;
    return !gw_ckpt_is_model(start) &&
           (lies_in(directory, gw_ckpt_path(start)) || (job && has_job(directory, job)));
}

static gw_status check_hides_nothing(const char *directory, const gw_ckpt *start, gw_error *err)
{
    gw_ckpt_latest latest;
    if (gw_ckpt_find_latest(directory, &latest, err))
        return err->status;
    if (!*latest.committed || (start && belongs_to(directory, start)))
        return GW_OK;
    return gw_fail(err, GW_ERR_STORAGE,
                   "checkpoint_dir already has checkpoints, the last being %s, and this job would "
                   "not start from them; add --resume to %s, give --restore one of them, or name "
                   "another --checkpoint-dir",
                   latest.committed,
                   *latest.resumable ? "go on from the newest"
                                     : "start over, as none lies between two iterations");
}

static void warn_if_passing_over(const char *directory, const gw_logger *log)
{
    gw_error note;
    if (gw_ckpt_passes_over(directory, &note))
        gw_log(log, GW_LOG_WARNING, "%s", note.text);
}

static gw_status restore(const char *path, const gw_logger *log, gw_ckpt **start, gw_error *err)
{
    if (*path && gw_ckpt_open(path, start, err))
        return gw_fail(err, GW_ERR_STORAGE, "cannot restore: %s", err->text);
    warn_if_passing_over(path, log);
    return GW_OK;
}

static gw_status resume(const gw_settings *settings, const gw_logger *log, gw_ckpt **start,
                        gw_error *err)
{
    const char *directory = settings->job.checkpoint_dir, *otherwise = settings->job.restore;
    gw_ckpt_latest latest;
    if (gw_ckpt_find_latest(directory, &latest, err))
        return gw_fail(err, GW_ERR_STORAGE, "cannot resume: %s", err->text);
    if (*latest.resumable) {
        if (*otherwise)
            gw_log(log, GW_LOG_INFO, "resuming from %s, so restore=%s is not used", directory,
                   otherwise);
        return restore(directory, log, start, err);
    }
    warn_if_passing_over(directory, log);
    gw_log(log, GW_LOG_INFO, "%s has no checkpoint to resume, so the job starts from %s", directory,
           *otherwise ? otherwise : "step 0");
    return restore(otherwise, log, start, err);
}

gw_status gw_ckpt_open_start(const gw_settings *settings, const gw_logger *log, gw_ckpt **start,
                             gw_error *err)
{
    *start = NULL;
    if (settings->job.resume)
        return resume(settings, log, start, err);
    if (restore(settings->job.restore, log, start, err) == GW_OK &&
        check_hides_nothing(settings->job.checkpoint_dir, *start, err) == GW_OK)
        return GW_OK;
    gw_ckpt_close(*start);
    *start = NULL;
    return err->status;
}
