/* Starts a job's processes in random order. It may see them exit, and may restart trainers. */
#ifndef GW_TESTS_SIM_LAUNCHER_H
#define GW_TESTS_SIM_LAUNCHER_H

#include "tests/sim/world.h"

void sim_launch_job(void);

/* A trainer or server has ended, by a crash or by itself. */
void sim_launcher_note_exit(const sim_process *process);

/* Whether a process is running or about to be started. */
bool sim_launcher_busy(void);

#endif
