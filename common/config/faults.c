#include "common/config/faults.h"

#if GW_FAULTS
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "common/base/list.h"
#include "common/base/random.h"
#include "common/config/schema.h"

#define ROW(field, type, limit, text)                                                              \
    {                                                                                              \
        .name = #field, GW_TYPE_##type, .offset = offsetof(gw_faults, field), .help = (text),      \
        .max = (limit)                                                                             \
    }

static const gw_setting rows[] = {
    ROW(seed, COUNT, 1e15, "Seeds the chances below."),
    ROW(lane_reset, REAL, 1, "Chance that a message, sent or received, breaks its lane instead."),
    ROW(lane_blackhole, REAL, 1, "Chance that from this message on a lane silently loses all."),
    ROW(control_reset, REAL, 1, "As lane_reset, for connections with the coordinator."),
    ROW(qp_error, REAL, 1, "Chance that a queue pair enters the error state before a post."),
    ROW(partial_post, REAL, 1, "Chance that the device refuses the last request of a chain."),
    ROW(die_after_chunks, COUNT, 1e15,
        "A trainer raises SIGKILL once it has sent this many chunks."),
    ROW(stop_after_chunks, COUNT, 1e15, "A trainer raises SIGSTOP as it is granted this chunk."),
    ROW(engine_delay, DURATION, 60, "An engine sleeps this long for each chunk that arrives."),
    ROW(read_delay, DURATION, 60, "A trainer sleeps this long for each chunk that it pulls."),
    ROW(checkpoint_delay, DURATION, 60, "A server sleeps this long for each chunk that it saves."),
    ROW(device_fatal_after, COUNT, 1e15, "Handle IBV_EVENT_DEVICE_FATAL at this completion."),
    ROW(grace_period, DURATION, 3600, "Trainers have this long to save, in place of 30 s."),
};

static const gw_logger logger = {GW_LOG_INFO, "fault", GW_LOG_TEXT};
static gw_faults faults;
static _Atomic uint64_t draws;

static void read_faults(void)
{
    const gw_schema table = {rows, GW_LENGTH(rows)};
    gw_row_set named = 0;
    gw_error err;
    if (gw_schema_parse(&table, &faults, getenv("GW_FAULTS"), &named, &err))
        gw_log(&logger, GW_LOG_ERROR, "in GW_FAULTS: %s", err.text);
}

const gw_faults *gw_faults_get(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_faults);
    return &faults;
}

static bool announce(bool hit, const char *name)
{
    if (hit)
        gw_log(&logger, GW_LOG_INFO, "injecting %s", name);
    return hit;
}

bool gw_fault_draw(double probability, const char *name)
{
    if (probability == 0)
        return false;
    uint64_t bits = gw_mix(gw_mix(faults.seed) + atomic_fetch_add(&draws, 1));
    return announce((double)(bits >> 11) * 0x1p-53 < probability, name);
}

bool gw_fault_count(uint64_t nth, _Atomic uint64_t *counter, const char *name)
{
    return nth && announce(atomic_fetch_add(counter, 1) + 1 == nth, name);
}
#endif
