/*
 * The clocks of an asynchronous shard, which bound staleness. A rank's clock counts its pushes
 * since its last barrier, and a pull is held back while it is too far ahead of another rank's.
 */
#ifndef GW_SERVER_ENGINE_MODES_ASYNC_CLOCKS_H
#define GW_SERVER_ENGINE_MODES_ASYNC_CLOCKS_H

#include "server/engine/core/types.h"

typedef struct gw_async_engine {
    gw_link held_back; /* the clocks whose pulls wait for slower ranks, oldest first */
} gw_async_engine;

typedef struct gw_rank_clock {
    gw_rank_state *rs;
    uint64_t barriers, pushes; /* the rank has made that many pushes since that barrier */
    bool started;              /* until then, a replacement holds nobody back */
    bool has_read;
    uint64_t read_at; /* the count of updates at its last pull */
    gw_time reminded; /* when it was last sent AWAITED */

    /* While its pull is held back. */
    gw_link in_shard, in_engine;
    uint64_t needed;  /* every other rank's clock must reach this, */
    uint32_t laggard; /* and those below this rank have */
    bool joining;
    gw_time since;
} gw_rank_clock;

typedef struct gw_async_shard {
    gw_link held_back;  /* as the engine's */
    uint32_t next_rank; /* whose zero-copy push the next sweep reads first */
    gw_rank_clock clocks[];
} gw_async_shard;

/* Starts the rank's clock over, as one that the shard has not heard from. */
void gw_clock_reset(gw_rank_state *rs);

/* Whether a pull must wait, given its `clock` and `joining`. If so, it is woken once it may go. */
bool gw_clock_holds_back(gw_rank_state *rs, const gw_pull_body *pull);

/* Call this after a rank has left the job or entered a barrier. */
void gw_clocks_review(gw_engine *engine);

/* Records that `pushes` of the rank's pushes are applied. A clock never goes back. */
void gw_clock_advance(gw_rank_state *rs, uint64_t pushes);

/* Returns the clock for an ENTERED. A newcomer's starts equal to the slowest. */
uint64_t gw_clock_start(gw_rank_state *rs);

void gw_clocks_tick(gw_engine *engine);

/* Names the oldest pull that is held back, if it has waited longer than what `report` names. */
void gw_clocks_report(gw_engine *engine, gw_report *report);

/*
 * These two fill the histogram. Call them for a tensor's first chunk only, so a push counts once.
 */
void gw_clock_note_read(gw_rank_state *rs, uint64_t updates);

void gw_clock_note_update(gw_rank_state *rs, uint64_t updates_before);

#endif
