/*
 * The clocks of an asynchronous shard, and the gate that bounds staleness. A rank's clock counts
 * its pushes since its last barrier. None of this looks at chunks, so it serves any kind of shard.
 */
#ifndef GW_SERVER_ENGINE_CLOCKS_H
#define GW_SERVER_ENGINE_CLOCKS_H

#include "common/base/list.h"
#include "common/proto/wire.h"

struct gw_engine;
struct gw_seat;
struct gw_shard;

/* In each seat. All zeros is a rank that the shard has not heard from. */
typedef struct gw_seat_clock {
    uint64_t barriers, pushes; /* it has made that many pushes since that barrier */
    bool started;              /* until then, a replacement holds nobody back */
    bool has_read;
    uint64_t read_at; /* the count of updates at its last pull */
    gw_time reminded;

    /* While its pull is held back. */
    gw_link in_shard, in_engine;
    uint64_t needed;  /* every other rank's clock must reach this, */
    uint32_t laggard; /* and those below this rank have */
    bool joining;
    gw_time since;
    void (*release)(struct gw_seat *seat);
} gw_seat_clock;

/* Answers ENTER: the rank's clock, which for a newcomer starts level with the slowest. */
uint64_t gw_clock_start(struct gw_seat *seat);

/* That many of the rank's pushes are applied. A clock never goes back. */
void gw_clock_advance(struct gw_seat *seat, uint64_t pushes);

/*
 * Whether a pull must wait, given its `clock` and `joining`. If so, `release` is called once it may
 * go, unless gw_clock_cancel() or another pull comes first.
 */
bool gw_clock_holds_back(struct gw_seat *seat, const gw_transfer *pull,
                         void (*release)(struct gw_seat *seat));
void gw_clock_cancel(struct gw_seat *seat);

/* For the histogram. Call these in one shard of each tensor only, so that a push counts once. */
void gw_clock_note_read(struct gw_seat *seat, uint64_t updates);
void gw_clock_note_update(struct gw_seat *seat, uint64_t updates_before);

/* After a rank has left or entered a barrier. */
void gw_clocks_review(struct gw_engine *engine);
void gw_clocks_tick(struct gw_engine *engine);

/* Names the oldest pull that is held back, if it has waited longer than what the report names. */
void gw_clocks_report(struct gw_engine *engine, gw_report *report);

#endif
