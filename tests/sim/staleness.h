/* What asynchronous steps promise, judged by the programs' own calls and not by engines' clocks. */
#ifndef GW_SIM_STALENESS_H
#define GW_SIM_STALENESS_H

#include "client/core/trainer.h"
#include "tests/sim/ledger/tags.h"
#include "tests/sim/plan.h"
#include "tests/sim/world.h"

typedef struct sim_progress sim_progress;

void sim_staleness_begin(void);

/* One trainer's progress. `gradient` is 0 for a request that pushes none. */
sim_progress *sim_progress_new(const sim_process *process, uint32_t rank, const gw_handle *handles);
void sim_progress_call(sim_progress *trainer, gw_op_kind kind, uint32_t tensor, sim_tag gradient);
void sim_progress_done(sim_progress *trainer, gw_op_kind kind, uint32_t tensor, sim_tag gradient);

/* A pulled chunk has the reader's own pushes, and all that the bound demands of the others. */
void sim_check_staleness(const sim_progress *reader, uint32_t tensor, uint64_t chunk,
                         sim_tag version);

/* A saved chunk has every push that had ended when its checkpoint was begun. */
void sim_staleness_note_save(void);
void sim_check_saved(uint32_t tensor, uint64_t chunk, sim_tag version);

#endif
