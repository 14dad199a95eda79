/*
 * The buffers that the product is given. Each counts the transfers that may still touch it, so that
 * one which is freed or handed back too early is caught.
 */
#ifndef GW_TESTS_SIM_MEMORY_H
#define GW_TESTS_SIM_MEMORY_H

#include "tests/sim/world.h"

void sim_memory_reset(void);
gw_span sim_memory_new(size_t bytes);

/* Memory that an engine at the end of a shm lane may read in place, until it is freed. */
gw_span sim_memory_new_shared(size_t bytes);

/*
 * Copies a gradient that pulled values will overwrite. An owner that has been replaced may still
 * sum that buffer, which is harmless. The ledger takes only gradients, so it is given the copy.
 */
void sim_memory_keep_original(gw_span span);

/* Keeps a shared buffer readable for the rest of the run, as that of a failed trainer is. */
void sim_memory_abandon(gw_span span);

/*
 * It is a violation if a transfer may still touch the memory, which `what` names. Takes an empty
 * span.
 */
void sim_memory_free(gw_span span, const char *what);

/* A transfer may touch the first `bytes` of the span, until it lets go. Take an empty span. */
void sim_memory_hold(gw_span span, uint32_t bytes);
void sim_memory_let_go(gw_span span);
bool sim_memory_is_held(gw_span span);

/* The bytes that `server` finds at this offset in the memory that `trainer` shares with it. */
const void *sim_memory_reach(const sim_process *server, const sim_process *trainer,
                             uint64_t offset);

#endif
