/* Injects faults. They are timed by messages, so that they fall in the middle of an exchange. */
#ifndef GW_SIM_FAULTS_H
#define GW_SIM_FAULTS_H

#include "tests/sim/net.h"

void sim_faults_reset(void);

/* A message is arriving on `conn`. Any fault follows as an event of its own. */
void sim_faults_consider(sim_conn *conn, const gw_msg *msg);

/* May have a member die before it has joined. */
void sim_faults_consider_start(sim_process *member);

/* May have the coordinator lost while it commits a checkpoint. */
void sim_faults_consider_commit(void);

#endif
