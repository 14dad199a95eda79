/* The processes of a job: the real protocol logic, each piece with a simulated host. */
#ifndef GW_SIM_CAST_H
#define GW_SIM_CAST_H

#include "client/core/trainer.h"
#include "server/coordinator/coordinator.h"
#include "server/engine/engine.h"
#include "tests/sim/net.h"

/* ---- coordinator.c ---- */

void sim_coordinator_reset(void);
void sim_coordinator_start(void);
void sim_coordinator_take_over(uint16_t port, gw_bytes state);

/* The latest. */
const sim_process *sim_coordinator_process(void);

/* NULL unless it is running. */
gw_coordinator *sim_coordinator(void);

/* ---- server.c ---- */

void sim_server_start(uint32_t index);

/* As SIGTERM does. */
void sim_server_stop(sim_process *process);

/* Whether the trainer knows of an epoch that some engine of the server does not. */
bool sim_server_is_behind(const sim_process *process, const sim_process *trainer);

bool sim_update_is_a_followers(const gw_update *update);

/* Shows the ledger what new owners have taken over from their time as followers. */
void sim_servers_publish(void);

/* ---- trainer.c ---- */

void sim_trainer_start(uint32_t rank);
void sim_trainer_join(uint32_t rank); /* by hand; the rank may be GW_ANY_RANK */
void sim_trainer_abort(sim_process *process);

/* The rate that a push asks for: what its trainer has set, or else what the job began with. */
double sim_lr_of(const gw_op *op, uint32_t tensor);

/* ---- launcher.c ---- */

void sim_launch_job(void);

/* A trainer or server has ended, by a crash or by itself. */
void sim_launcher_note_exit(const sim_process *process);

/* Whether a process is running or about to be started. */
bool sim_launcher_busy(void);

/* ---- storage.c ---- */

typedef struct sim_writer {
    gw_engine *engine;
    const gw_ckpt_job *job;
    size_t slice, chunk;
    bool cancelled;
    sim_event next;
} sim_writer;

void sim_storage_reset(void);
gw_coordinator_host *sim_storage_open(sim_process *coordinator);
void sim_writer_start(sim_writer *writer, sim_process *server, gw_engine *engine,
                      const gw_ckpt_job *job);

#endif
