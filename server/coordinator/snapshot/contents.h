/*
 * What goes into a snapshot: which tensors, and which step of each. The results are in each entry's
 * `in_snapshot` and `snapshot`.
 */
#ifndef GW_SERVER_COORDINATOR_SNAPSHOT_CONTENTS_H
#define GW_SERVER_COORDINATOR_SNAPSHOT_CONTENTS_H

#include "server/coordinator/job/job.h"
#include "server/coordinator/tensors/catalog.h"

typedef struct gw_contents {
    gw_job *job;
    gw_catalog *catalog;

    uint64_t step; /* the job's step in its last snapshot, or in what it restored */
} gw_contents;

/*
 * Whether the entry's step tells where in an iteration a snapshot lies. A mean takes steps before
 * it has values to save, and a trainer's attached state may name one of those.
 */
static inline bool gw_entry_places_snapshot(const gw_entry *entry)
{
    return !gw_entry_is_async(entry) && !gw_spec_is_scratch(&entry->spec) &&
           (entry->in_snapshot || (entry->state == GW_MADE && entry->snapshot.step));
}

/* Records whether the tensor took a step in the last iteration that was reported. */
void gw_entry_set_training(gw_catalog *catalog, gw_entry *entry, bool training);

/* Picks the entries for a new snapshot, before the engines say where each stands. */
void gw_contents_reset(gw_contents *contents);

/*
 * Takes one engine's list from FROZEN, or with `held` from HELD. A tensor is saved at the step that
 * its furthest chunk has closed. False if the list is malformed.
 */
bool gw_contents_merge(gw_contents *contents, gw_bytes list, bool held);

/* Whether any tensor has taken a step since the job's start, or its last save in checkpoint_dir. */
bool gw_contents_changed(const gw_contents *contents);

/* Whether any such tensor has a quorum, so that its steps can run ahead of a trainer. */
bool gw_contents_have_quorum(const gw_contents *contents);

/* Fixes the snapshot's step, and appends a gw_snapshot_entry to `list` for each of its tensors. */
void gw_contents_choose(gw_contents *contents, gw_buf *list);

/* Whether some step has closed in only part of a tensor. */
bool gw_contents_torn(const gw_contents *contents);

/* The name of a tensor in the snapshot whose writer died in the middle of a write, or NULL. */
const char *gw_contents_half_written(const gw_contents *contents);

/* The snapshot has been committed in checkpoint_dir. */
void gw_contents_saved(gw_contents *contents);

#endif
