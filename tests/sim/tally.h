/* What a batch of runs has exercised, so that a check cannot pass for want of a case. */
#ifndef GW_SIM_TALLY_H
#define GW_SIM_TALLY_H

#include "common/proto/wire.h"

/* clang-format off */
#define SIM_TALLIES(X) \
    X(finished_jobs) X(failed_jobs) X(messages) X(updates) X(partial_sums) X(copies_on_write) \
    X(pulls) X(barriers) X(late_pushes) X(nonfinite_pushes) X(device_pushes) X(null_pushes) X(one_sided_writes) \
    X(overtaken_reads) X(resets) X(black_holes) X(partitions) X(pauses) X(crashes) X(aborts) \
    X(stops) X(redials) X(evictions) X(rejoins) X(skips) X(root_takeovers) \
    X(takeovers) X(coordinator_restarts) X(refused_writes) X(recalled_checkpoints) \
    X(coordinator_deaths) X(checkpoints) X(failed_writes) X(attached_states) X(norms) \
    X(rounds) X(late_sites) X(abandoned_rounds) X(late_meetings) \
    X(spilled_chunks) X(failed_spills) X(kept_chunks) \
    X(row_updates) X(pulled_rows) X(saved_rows) X(late_row_pushes) \
    X(joins) X(ranks_retaken) X(full_jobs) X(async_pushes) X(bounded_pulls) \
    X(followed_updates) X(failovers) X(drains) X(new_servers) X(resumed_stages) \
    X(discards) X(zero_copy_reads) X(all_reduces) X(tuned_updates) X(state_writes) X(state_reads) X(drops) \
    X(names_retaken) X(restores) X(restored_rows) X(mixed_phases) X(replacement_norms) \
    X(replacement_bounds) X(early_deaths) X(pulled_means) X(replaced_means) X(staged_writes) \
    X(flushed_checkpoints) X(saves_beside_scratch) \
    X(array_writes) X(array_reads) X(saved_arrays) \
    X(whole_iterations) X(half_iterations) X(last_saves) X(exact_states) \
    X(survivors_reads) X(whole_halts)

/*
 * Outcomes that pass only because of a fault, or a program's oddity, that the run really had. Some
 * are too rare to be demanded of a batch.
 */
#define SIM_EXCUSES(X) \
    X(failed_saves) X(valueless_pulls) X(late_replacements) X(uncertain_weights) X(deposed_reads) \
    X(join_timeouts) X(lost_to_disks) X(lost_to_servers) X(lost_to_signals) X(lost_to_trainers) \
    X(latecomers) X(refused_ranks) X(stranded_members) X(orphans) X(early_leavers) X(moved_norms) \
    X(drifted_checkpoints) X(unmarked_changes) X(overdue_states) X(refused_saves) X(lost_state) X(late_edits) \
    X(uncertain_replacements) X(restarted_saves) X(torn_halts)
/* clang-format on */

#define SIM_TALLY_FIELD(name) uint64_t name;
typedef struct sim_tally {
    SIM_TALLIES(SIM_TALLY_FIELD)
    SIM_EXCUSES(SIM_TALLY_FIELD)
} sim_tally;

extern sim_tally tally;

/* Counts, and traces, a message that is being delivered. */
void sim_tally_message(const char *from, const char *to, const gw_msg *msg);

/* Prints every count. Returns false if any of SIM_TALLIES is zero. */
bool sim_tally_print(void);

#endif
