/*
 * The clock, the random numbers, the events and the processes of one run, all made from its seed.
 */
#ifndef GW_SIM_WORLD_H
#define GW_SIM_WORLD_H

#include "common/base/list.h"
#include "common/proto/session.h"

#define SIM_US (GW_MS / 1000)
#define SIM_NEVER UINT64_MAX

/*
 * Whether a process had a grave fault, which heartbeats and redials cannot hide. SIM_STOPPED means
 * that it had only SIGTERM.
 */
typedef enum { SIM_UNHARMED, SIM_HARMED, SIM_STOPPED } sim_harm;

typedef struct sim_process sim_process;

/*
 * An event cannot be cancelled. Its owner lasts for the whole run, and `run` checks whether there
 * is still anything to do.
 */
typedef struct sim_event {
    void (*run)(struct sim_event *event);
    sim_process *process; /* the event waits while this is paused, and is lost once it has ended */
    bool pending;
} sim_event;

struct sim_process {
    gw_time now; /* leaves out stalls, as a gw_loop's does */
    gw_time last_ran, paused_until, ended_at;
    bool ended, vanished; /* a vanished process closes no connection */
    sim_harm harm;
    bool cut_off, stopped; /* which of the grave faults it has had */
    bool told;             /* some coordinator's END has reached it */
    bool closed;           /* a trainer whose close arrived before the job had ended */
    bool newcomer;         /* a trainer that joins later, and that no launcher knows of */
    gw_time settled_at;    /* when a SETTLED of this trainer last reached a coordinator */
    gw_error outcome;
    gw_logger log;
    gw_identity identity;
    gw_dialer dialer;
    gw_session *session; /* NULL for the coordinator */
    sim_event ticker;
    void (*tick)(sim_process *process);
    void (*destroy)(sim_process *process);
    gw_link link;
};

typedef struct sim_world {
    gw_time now;
    uint64_t chance, digest;
    bool verbose;
    gw_link processes;
    uint32_t started, running;
} sim_world;

extern sim_world world;

void sim_world_begin(uint64_t seed, bool verbose);
void sim_world_end(void);

/* Runs the next event. */
void sim_step(void);

/* Does nothing if the event is already pending. */
void sim_after(sim_event *event, gw_time delay);

/* Zeroed memory that lasts until the end of the run. */
void *sim_alloc(size_t bytes);
#define SIM_NEW(type) ((type *)sim_alloc(sizeof(type)))

/* calloc() that does not fail. */
void *sim_calloc(size_t bytes);

/* Random numbers. sim_between() includes both ends, and sim_one_in(0) is false. */
uint64_t sim_below(uint64_t bound);
uint64_t sim_between(uint64_t low, uint64_t high);
bool sim_one_in(uint64_t odds);

/* `role` and `index` name the process in the trace. */
void sim_process_start(sim_process *process, const char *role, uint32_t index);

/* Brings the process's own clock up to date before it runs. */
void sim_process_wake(sim_process *process);
void sim_process_end(sim_process *process);

/* Adds a delivered message to the digest, by which two runs are compared. */
void sim_digest(const void *data, size_t bytes);

/* Prints a line under --verbose. */
void sim_trace(const char *format, ...) GW_PRINTF(1, 2);

/* Reports a broken promise, and exits with 1. */
_Noreturn void sim_violation(const char *format, ...) GW_PRINTF(1, 2);

#define SIM_REQUIRE(condition, ...) ((condition) ? (void)0 : sim_violation(__VA_ARGS__))

#endif
