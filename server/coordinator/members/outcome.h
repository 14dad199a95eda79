/*
 * Decides the job's outcome, and tells the members. Any part of the coordinator may fail the job at
 * once from here. control/stop.h ends it in good order, after a last checkpoint.
 */
#ifndef GW_SERVER_COORDINATOR_MEMBERS_OUTCOME_H
#define GW_SERVER_COORDINATOR_MEMBERS_OUTCOME_H

#include "server/coordinator/job/job.h"
#include "server/coordinator/members/members.h"

/* Ends the job with the outcome that has been decided, and dismisses every member. */
void gw_end_job(gw_members *members);

bool gw_outcome_is_decided(const gw_job *job);

/* The first call decides, and later ones do nothing. `then` is advice, and may be empty. */
void gw_decide_outcome(gw_members *members, gw_status status, const char *cause, const char *then);

/*
 * Decides the outcome of a job that is ending. `outcome` says how its last checkpoint went, and is
 * empty if none was needed.
 */
void gw_decide_after_last_save(gw_members *members, const gw_error *outcome);

/*
 * Fails the job at once, with no checkpoint. A failure during the last checkpoint is added to the
 * cause for which the job was ending, and does not replace it.
 */
void gw_fail_job(gw_members *members, gw_status status, const char *format, ...) GW_PRINTF(3, 4);

void gw_fail_job_for_memory(gw_members *members);

#endif
