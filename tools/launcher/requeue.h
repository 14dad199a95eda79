/*
 * Starting a job again, after `restarts` or Slurm's requeue. Its first start may have restored an
 * older checkpoint than the newest in checkpoint_dir, so a later one resumes only if that is no
 * longer the newest. For Slurm, what the first start found is noted in the directory.
 */
#ifndef GW_TOOLS_LAUNCHER_REQUEUE_H
#define GW_TOOLS_LAUNCHER_REQUEUE_H

#include <limits.h>

#include "common/config/settings.h"

/* The name of the checkpoint that `resume` would take, or "none". */
typedef struct gw_newest_checkpoint {
    char name[NAME_MAX + 1];
} gw_newest_checkpoint;

gw_newest_checkpoint gw_requeue_newest(const gw_settings *settings);

/*
 * Sets `resume` for a later start if the job has saved since its first, and returns whether it has.
 */
bool gw_requeue_follow(gw_settings *settings, const gw_newest_checkpoint *at_first);

/* Whether Slurm has requeued this job, and if so, what its first start noted. */
bool gw_requeue_recall(const gw_settings *settings, gw_newest_checkpoint *at_first);

/* Under Slurm, writes `at_first` to a file in checkpoint_dir for gw_requeue_recall(). */
void gw_requeue_note(const gw_settings *settings, const gw_logger *log,
                     const gw_newest_checkpoint *at_first);

#endif
