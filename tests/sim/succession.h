/* A store for the coordinator's state, and whatever replaces a coordinator that is lost. */
#ifndef GW_SIM_SUCCESSION_H
#define GW_SIM_SUCCESSION_H

#include "server/coordinator/coordinator.h"
#include "tests/sim/net.h"

typedef struct sim_term sim_term;

void sim_succession_draw(void);
void sim_succession_reset(void);

/* Deposes the last coordinator, and gives this one's `config` its address and its store. */
sim_term *sim_term_begin(sim_process *process, gw_coordinator **logic, uint16_t port,
                         gw_coordinator_config *config);

/* Ends the process once it has seen the job through or has been deposed. */
void sim_term_tick(sim_term *term);

/* Whether another coordinator is yet to come. */
bool sim_succession_pending(void);

/* Whether the job must survive it if the coordinator is now lost. */
bool sim_succession_ready(void);

/* The process that stands for etcd, so that a coordinator can be cut off from it. */
const sim_process *sim_succession_store(void);

/* Where the latest coordinator listens. */
const char *sim_succession_address(void);

/* Whether a coordinator that listened there has been replaced by one that listens elsewhere. */
bool sim_succession_has_left(const char *address);

/* What a server answers to a member that dials it in search of the coordinator. */
void sim_succession_redirect(gw_conn *conn);

/* Gives a member that starts late the address of a server. */
void sim_succession_aim(gw_settings *settings);

#endif
