/* Listening and dialling, and the partitions that decide who can reach whom. */
#ifndef GW_TESTS_SIM_DIAL_H
#define GW_TESTS_SIM_DIAL_H

#include "tests/sim/world.h"

typedef struct sim_listener {
    sim_process *process;
    bool open;
    void (*accept)(struct sim_listener *listener, uint32_t engine, gw_conn *conn);
} sim_listener;

void sim_routes_reset(void);
void sim_listen(uint16_t port, sim_listener *listener);
gw_context sim_context(sim_process *process, gw_settings *settings);

/* Holds back traffic between two processes until `until`. If `b` is NULL, all traffic of `a`. */
void sim_partition(const sim_process *a, const sim_process *b, gw_time until);

/* When traffic can next pass, which may be in the past. */
gw_time sim_reachable_at(const sim_process *a, const sim_process *b);

#endif
