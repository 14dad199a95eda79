/*
 * Resuming a job that Slurm has requeued. The first start notes in checkpoint_dir what it found
 * there, so that a later one resumes only from a checkpoint of this job.
 */
#ifndef GW_TOOLS_REQUEUE_H
#define GW_TOOLS_REQUEUE_H

#include "common/settings.h"

/* Whether to resume. If so, `*spare` is how many checkpoints the first start was not to prune. */
bool gw_requeue_recall(const gw_settings *settings, uint64_t *spare);

void gw_requeue_note(const gw_settings *settings, const gw_logger *log, uint64_t spare);

#endif
