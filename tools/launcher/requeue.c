#include "tools/launcher/requeue.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/checkpoint/directory.h"

#define NONE "none"

/* Gives the path of the note, and returns Slurm's id of the job, or NULL if no note is needed. */
static const char *slurm_job(const gw_settings *settings, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/.gradwire-slurm-job", settings->job.checkpoint_dir);
    return *settings->job.checkpoint_dir && !gw_settings_given(settings, "resume")
               ? getenv("SLURM_JOB_ID")
               : NULL;
}

gw_newest_checkpoint gw_requeue_newest(const gw_settings *settings)
{
    gw_newest_checkpoint newest = {NONE};
    gw_ckpt_latest latest;
    gw_error ignored;
    if (!gw_ckpt_find_latest(settings->job.checkpoint_dir, &latest, &ignored) && *latest.resumable)
        snprintf(newest.name, sizeof newest.name, "%s", basename(latest.resumable));
    return newest;
}

/*
 * With no checkpoint to resume, `resume` is set too: without it the job would refuse a directory
 * that has only checkpoints marked mid_iteration.
 */
bool gw_requeue_follow(gw_settings *settings, const gw_newest_checkpoint *at_first)
{
    gw_newest_checkpoint now = gw_requeue_newest(settings);
    bool none = strcmp(now.name, NONE) == 0, saved = !none && strcmp(now.name, at_first->name) != 0;
    settings->job.resume |= none || saved;
    return saved;
}

/* The note is a line whose first word is the job's id, and whose last is the checkpoint's name. */
bool gw_requeue_recall(const gw_settings *settings, gw_newest_checkpoint *at_first)
{
    char path[PATH_MAX], noted_job[64], rest[NAME_MAX + 1];
    const char *job = slurm_job(settings, path), *restarts = getenv("SLURM_RESTART_COUNT");
    FILE *file = job && restarts && strtol(restarts, NULL, 10) > 0 ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    int fields = fscanf(file, "%63s %255[^\n]", noted_job, rest);
    fclose(file);
    if (fields != 2 || strcmp(noted_job, job) != 0)
        return false;
    const char *space = strrchr(rest, ' ');
    snprintf(at_first->name, sizeof at_first->name, "%s", space ? space + 1 : rest);
    return true;
}

void gw_requeue_note(const gw_settings *settings, const gw_logger *log,
                     const gw_newest_checkpoint *at_first)
{
    char path[PATH_MAX];
    const char *job = slurm_job(settings, path);
    if (!job)
        return;
    FILE *file = fopen(path, "we");
    if (file)
        fprintf(file, "%s %s\n", job, at_first->name);
    if (!file || fclose(file))
        gw_log(log, GW_LOG_WARNING,
               "cannot write %s: %s; if this job is requeued, it resumes only with --resume", path,
               gw_errno_text(errno));
}
