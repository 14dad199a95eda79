/* Writes to a tensor, by gw_write_state() or by a restore. None that has ended may be lost. */
#ifndef GW_TESTS_SIM_LEDGER_WRITES_H
#define GW_TESTS_SIM_LEDGER_WRITES_H

#include "tests/sim/ledger/tags.h"

/* A write to the count of updates stores its tag above this many bits. Updates count below. */
enum { SIM_COUNT_BITS = 10 };

void sim_writes_begin(void);

sim_tag sim_make_write(uint32_t tensor, sim_part part);
void sim_write_ended(sim_tag write);

/* The count of updates that a write to SIM_COUNT stores. */
uint64_t sim_count_for(sim_tag write);

/* Starts the tensor at its restored step, with a write to each part. Returns those writes. */
sim_writes sim_ledger_restore(uint32_t tensor);

/* Whether some write to the tensor has begun and never ended. */
bool sim_write_was_cut_off(uint32_t tensor);

/* The latest writes that have ended. The second call leaves out writes in a staged step. */
sim_writes sim_writes_done(uint32_t tensor);
sim_writes sim_plain_writes_done(uint32_t tensor);

/* The latest write to that part which `tag` is, or stems from. */
sim_tag sim_write_in(sim_tag tag, sim_part part);

/* Check that what was read is the write in `due`, a later one, or stems from either. */
void sim_check_written(uint32_t tensor, sim_part part, sim_tag tag, sim_writes due);
void sim_check_count(uint32_t tensor, uint64_t updates, sim_writes due);

#endif
