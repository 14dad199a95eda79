#include "tools/cli/requeue.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/checkpoint/directory.h"

/* The job's id, or NULL if there is nothing to decide. */
static const char *slurm_job(const gw_settings *settings, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/.gradwire-slurm-job", settings->checkpoint_dir);
    return *settings->checkpoint_dir && !gw_settings_given(settings, "resume")
               ? getenv("SLURM_JOB_ID")
               : NULL;
}

/* The newest checkpoint's name, or "none". */
static const char *newest(const gw_settings *settings, char path[PATH_MAX])
{
    gw_error ignored;
    bool found;
    if (gw_ckpt_locate(settings->checkpoint_dir, path, &found, &ignored) || !found)
        return "none";
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool gw_requeue_recall(const gw_settings *settings, uint64_t *spare)
{
    char path[PATH_MAX], noted_job[64], noted_spare[24], noted_newest[NAME_MAX + 1];
    const char *job = slurm_job(settings, path), *restarts = getenv("SLURM_RESTART_COUNT");
    FILE *file = job && restarts && strtol(restarts, NULL, 10) > 0 ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    int fields = fscanf(file, "%63s %23s %255[^\n]", noted_job, noted_spare, noted_newest);
    fclose(file);
    if (fields != 3 || strcmp(noted_job, job) != 0)
        return false;
    *spare = strtoull(noted_spare, NULL, 10);
    return strcmp(noted_newest, newest(settings, path)) != 0;
}

void gw_requeue_note(const gw_settings *settings, const gw_logger *log, uint64_t spare)
{
    char path[PATH_MAX], found[PATH_MAX];
    const char *job = slurm_job(settings, path);
    if (!job)
        return;
    FILE *file = fopen(path, "we");
    if (file)
        fprintf(file, "%s %" PRIu64 " %s\n", job, spare, newest(settings, found));
    if (!file || fclose(file))
        gw_log(log, GW_LOG_WARNING,
               "cannot write %s: %s; if this job is requeued, it resumes only with --resume", path,
               gw_errno_text(errno));
}
