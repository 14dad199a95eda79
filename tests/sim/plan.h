/* What a seed draws before its job starts: settings, tensors, programs, and the rates of faults. */
#ifndef GW_SIM_PLAN_H
#define GW_SIM_PLAN_H

#include "client/core/trainer.h"
#include "common/config/settings.h"
#include "common/proto/placement.h"

enum { SIM_MAX_TENSORS = 4, SIM_MAX_EPOCHS = 6, SIM_COORDINATOR_PORT = 1 };

#define SIM_DEAD_AFTER GW_SECOND

/* How a tensor's steps are gathered. A table takes one of the first three. */
typedef enum {
    SIM_PLAIN,
    SIM_QUORUM,
    SIM_ASYNC,
    SIM_CLIPPED, /* two phases, which the library decides for the tensor alone, */
    SIM_GROUPED, /* or for its group, */
    SIM_STAGED,  /* or which the program decides */
    SIM_STEPPINGS
} sim_stepping;

typedef struct sim_tensor {
    gw_spec spec;
    char name[32];
    bool named;       /* some trainer has declared it, so its name is final */
    const char *rule; /* its options, except those that `stepping` adds */
    gw_layout layout;
    sim_stepping stepping;
    bool initialized; /* false only with rule=average: it starts with its first step */
    uint32_t declared_at, dropped_at; /* the start of these epochs; 0 never drops it */
    uint64_t first_step;              /* as restored, */
    double first_lr;                  /* or else as declared */
} sim_tensor;

/* The part of the programs between two barriers. This is not the epoch of a view. */
typedef struct sim_epoch {
    bool writes;   /* in place of steps, one rank writes state */
    double lr;     /* that every rank sets, or 0 */
    uint32_t idle; /* tensors that take no step in it, with a bit for each */
    bool reduces;  /* the barrier at its end is an all-reduce */
    gw_reduction reduction;
} sim_epoch;

/* What becomes of a job whose coordinator is lost; see succession.h. */
typedef enum { SIM_NO_SUCCESSION, SIM_RESTART, SIM_ELECTION } sim_succession;

typedef struct sim_plan {
    gw_settings settings; /* the coordinator's */
    bool large;
    bool restores; /* see restore.h */
    uint32_t buffer_count, tensor_count;
    uint64_t quota;
    sim_tensor tensors[SIM_MAX_TENSORS];

    uint32_t epochs, steps; /* a barrier follows each epoch but the last */
    sim_epoch epoch[SIM_MAX_EPOCHS];
    uint32_t writer;      /* a rank */
    bool ends_iterations; /* programs call gw_end_iteration() */
    uint32_t twice;       /* a bit for each tensor that is pushed twice in an iteration */
    bool uneven;          /* ranks take different numbers of steps */
    bool attaches;        /* programs call gw_attach() after each iteration */
    bool reads_state;     /* programs read optimizer state */
    bool edits;           /* programs read and replace staged means, and write under them */
    bool unsaved;         /* programs have state that the servers lack, until they say otherwise */
    bool rounds;          /* trainers are sites; see rounds.h */
    bool tables;          /* about half of the tensors are sparse tables */
    uint32_t oddity_odds; /* of a zero weight, of a NULL gradient and of a NaN */
    uint32_t save_odds;
    gw_time think; /* the longest pause before a call */

    bool rdma, shm;
    gw_time latency, disk_delay;
    uint32_t stall_odds, disk_failure_odds;
    uint32_t faults, fault_odds; /* the odds are for each message */
    bool trainers_die, servers_die, anyone_dies;
    uint32_t resizes;
    bool launcher_watches, launcher_restarts;
    uint32_t newcomers; /* trainers that are started later, under max_trainers */
    sim_succession succession;
} sim_plan;

extern sim_plan plan;

/* Whether engines ever copy chunks to each other, for backups or for a resize. */
static inline bool sim_plan_copies(void)
{
    return plan.settings.job.replicas > 1 || plan.resizes;
}

static inline bool sim_two_phases(uint32_t tensor)
{
    return plan.tensors[tensor].stepping >= SIM_CLIPPED;
}

static inline bool sim_is_async(uint32_t tensor)
{
    return plan.tensors[tensor].spec.options.mode == GW_MODE_ASYNC;
}

static inline bool sim_is_table(uint32_t tensor)
{
    return plan.tensors[tensor].spec.sparse;
}

static inline bool sim_is_scratch(uint32_t tensor)
{
    return gw_spec_is_scratch(&plan.tensors[tensor].spec);
}

static inline bool sim_is_declared_in(uint32_t epoch, uint32_t tensor)
{
    const sim_tensor *t = &plan.tensors[tensor];
    return t->declared_at <= epoch && (!t->dropped_at || epoch < t->dropped_at);
}

void sim_plan_draw(bool large, bool restores);

bool sim_plan_has(sim_stepping stepping);

/* The rate that a push asks for: what its trainer has set, or else what the job began with. */
double sim_lr_of(const gw_op *op, uint32_t tensor);

/* The index in plan.tensors. */
uint32_t sim_tensor_of(const gw_spec *spec);

/* What a server or trainer is started with. The coordinator tells it the rest. */
void sim_member_settings(gw_settings *settings);

#endif
