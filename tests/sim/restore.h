/*
 * A second job, which starts from the last checkpoint that the first one committed. The manifest is
 * the first job's own. The contents were checked at the commit, and are given new tags here.
 */
#ifndef GW_SIM_RESTORE_H
#define GW_SIM_RESTORE_H

#include "client/core/trainer.h"
#include "server/coordinator/coordinator.h"
#include "server/engine/engine.h"

/* ---- The first job ---- */

void sim_restore_forget(void);
void sim_restore_keep(const gw_manifest *committed);

/* Whether there is a checkpoint with any tensor in it. */
bool sim_restore_possible(void);

/* ---- The second, which has plan.restores ---- */

/* Gives the plan the stored tensors. How their steps are gathered is drawn anew. */
void sim_restore_plan(void);

/* Tells the ledgers what the job must start from. */
void sim_restore_begin(void);

void sim_restore_configure(gw_coordinator_config *config);
void sim_restore_equip(gw_engine_host *host);

/* Whether this is the state that the checkpoint has for the rank, which may be none. */
bool sim_restore_attached(uint32_t rank, gw_bytes state);

#endif
