#ifndef GW_SIM_JOB_H
#define GW_SIM_JOB_H

#include <stdbool.h>
#include <stdint.h>

/* Runs one job to its end and returns the digest of its messages. A violation exits with 1. */
uint64_t sim_run_job(uint64_t seed, bool large, bool verbose);

#endif
