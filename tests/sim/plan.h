/* The shape of one run's job, and how rough its surroundings are. */
#ifndef GW_SIM_PLAN_H
#define GW_SIM_PLAN_H

#include "common/placement.h"
#include "common/settings.h"

enum { SIM_MAX_TENSORS = 4, SIM_COORDINATOR_PORT = 1 };

#define SIM_DEAD_AFTER GW_SECOND

typedef struct sim_tensor {
    gw_spec spec;
    gw_layout layout;
    bool initialized; /* otherwise it is a mean, and starts with its first step */
} sim_tensor;

/* What becomes of a job whose coordinator is lost; see succession.h. */
typedef enum { SIM_NO_SUCCESSION, SIM_RESTART, SIM_ELECTION } sim_succession;

typedef struct sim_plan {
    gw_settings settings; /* the coordinator's */
    bool large;
    uint32_t slots, tensor_count;
    uint64_t quota;
    sim_tensor tensors[SIM_MAX_TENSORS];

    uint32_t epochs, steps; /* a barrier follows each epoch but the last */
    bool uneven, attaches;
    bool grouped, staged; /* two phases: decided by the library, or by the program */
    bool rounds;          /* trainers are sites; see rounds.h */
    bool async;           /* most tensors are */
    bool tables;          /* about half of them are */
    uint32_t oddity_odds; /* of a zero weight, of a NULL gradient and of a NaN */
    uint32_t save_odds;
    gw_time think;

    bool rdma, shm;
    gw_time latency, disk_delay;
    uint32_t stall_odds, disk_failure_odds;
    uint32_t faults, fault_odds; /* the odds are for each message */
    bool trainers_die, servers_die, anyone_dies;
    uint32_t resizes;
    bool launcher_watches, launcher_restarts;
    uint32_t joiners; /* trainers that are started later, under max_trainers */
    sim_succession succession;
} sim_plan;

extern sim_plan plan;

static inline bool sim_plan_copies(void)
{
    return plan.settings.replicas > 1 || plan.resizes;
}

void sim_plan_draw(bool large);

/* What a server or trainer is started with. The coordinator tells it the rest. */
void sim_member_settings(gw_settings *settings);

#endif
