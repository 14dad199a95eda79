/* Whether the way in which a job and each of its processes ended follows from the run's faults. */
#ifndef GW_SIM_VERDICT_H
#define GW_SIM_VERDICT_H

#include "server/coordinator/coordinator.h"
#include "tests/sim/net.h"

void sim_verdict_begin(void);

/* A message is about to be delivered to the process at this end. */
void sim_verdict_observe(const sim_conn *conn, const gw_msg *msg);

/* The job's latest coordinator is about to be freed. */
void sim_verdict_note_outcome(const gw_coordinator *coordinator);

/* Whether a grave fault hit the process, or parted it from the coordinator. */
bool sim_is_victim(const sim_process *process);

void sim_verdict_end(void);

#endif
