/* One run: a job, and perhaps a second that restores its checkpoint. */
#ifndef GW_SIM_JOB_H
#define GW_SIM_JOB_H

#include "tests/sim/net.h"

/* Runs one job to its end and returns the digest of its messages. A violation exits with 1. */
uint64_t sim_run_job(uint64_t seed, bool large, bool verbose);

/* A message is about to be delivered to the process at this end. */
void sim_job_observe(const sim_conn *conn, const gw_msg *msg);

#endif
