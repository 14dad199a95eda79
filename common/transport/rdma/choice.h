/*
 * Which NIC an engine prefers, which CPUs it runs on, and which path a lane takes. No I/O happens
 * here.
 */
#ifndef GW_COMMON_TRANSPORT_RDMA_CHOICE_H
#define GW_COMMON_TRANSPORT_RDMA_CHOICE_H

#include <stddef.h>

#include "common/base/clock.h"
#include "common/os/topology.h"

enum { GW_MAX_RAILS = 16 };

typedef struct gw_nic_facts {
    gw_locality locality;
    uint32_t gbps;
} gw_nic_facts;

/* ---- A server ---- */

typedef struct gw_engine_plan {
    uint8_t order[GW_MAX_RAILS]; /* every NIC: its own, then those to fall back on */
    bool bound;
    cpu_set_t cpus; /* if bound */
} gw_engine_plan;

/* How many NICs get engines. One with half the best rate or less would hold every step back. */
uint32_t gw_fast_nics(const gw_nic_facts *nics, uint32_t count);

/* `process` has the CPUs that the server was granted. */
gw_engine_plan gw_plan_engine(const gw_nic_facts *nics, uint32_t count, const gw_locality *process,
                              uint32_t engine, uint32_t engines);

/* ---- A trainer ---- */

/* From one of the trainer's NICs to one of an engine's addresses. */
typedef struct gw_path_facts {
    uint32_t nic, address;          /* the engine prefers its lower addresses */
    bool routed;                    /* the routing table says that the one reaches the other */
    bool down;                      /* the port at either end is down */
    bool suspect;                   /* it shares an end with a path that failed lately */
    gw_time failed_at;              /* when this path itself last failed, or 0 */
    uint32_t gbps, distance, lanes; /* of the NIC */
} gw_path_facts;

typedef struct gw_path_choice {
    const gw_path_facts *path; /* NULL if none can be tried */
    bool on_fallback;          /* a better one is down or in doubt */
    uint32_t fresh;            /* how many can be tried and have not failed lately */
} gw_path_choice;

/*
 * Chooses the best path. One that is not routed is considered only if none is. Trainers pass
 * different values of `tie_breaker`, to spread over paths that are equally good.
 */
gw_path_choice gw_choose_path(const gw_path_facts *paths, size_t count, uint32_t tie_breaker);

#endif
