#include "tests/sim/tally.h"

#include <inttypes.h>
#include <stdio.h>

#include "tests/sim/plan.h"
#include "tests/sim/rounds.h"
#include "tests/sim/world.h"

sim_tally tally;

static const char *type_name(uint32_t type)
{
#define N(name) [GW_MSG_##name] = #name
    static const char *const names[GW_MSG_LIMIT] = {
        N(END),      N(JOIN),    N(ADMIT),   N(BYE),       N(VIEW),     N(LEAVE),    N(DECLARE),
        N(DECLARED), N(CREATE),  N(CREATED), N(ASK_FIRST), N(VERDICT),  N(SUPPLIED), N(BARRIER),
        N(RELEASE),  N(ATTACH),  N(SAVE),    N(SAVING),    N(SAVED),    N(FREEZE),   N(FROZEN),
        N(SNAPSHOT), N(HELD),    N(WRITE),   N(WRITTEN),   N(THAW),     N(SETTLE),   N(SETTLED),
        N(OPEN),     N(OPENED),  N(IDLE),    N(ENTER),     N(ENTERED),  N(PUSH),     N(STORE),
        N(GRANT),    N(DATA),    N(DONE),    N(PULL),      N(VALUES),   N(AWAITED),  N(SKIP),
        N(ROWS),     N(STAGED),  N(DECIDE),  N(UPLOAD),    N(UPLOADED), N(ROUND),    N(APPLIED),
        N(CHECK),    N(KEEP),    N(SYNCED),  N(HOLD),      N(RESUME),   N(RESUMED),  N(FOLLOW),
        N(HAVE),     N(PIECE),   N(GOT),     N(ITERATION), N(PROCEED),  N(UNSAVED),  N(FLUSHED),
        N(HALT),     N(BY_NAME), N(FOUND)};
#undef N
    return names[type];
}

/* Heartbeats and their like have no name here, which keeps them out of the trace. */
static void trace(const char *from, const char *to, const gw_msg *msg)
{
    const gw_transfer *t = &msg->transfer;
    const char *name = type_name(msg->type);
    if (name && msg->type >= GW_MSG_ENTER && (msg->type < GW_MSG_FOLLOW || msg->type > GW_MSG_GOT))
        sim_trace("%s > %s: %s t%u op=%" PRIu64 " step=%" PRIu64 " chunk=%" PRIu64
                  " barriers=%" PRIu64 " status=%u%s",
                  from, to, name, t->tensor, t->op, t->step, t->chunk, t->barriers, t->status,
                  t->joining ? " joining" : "");
    else if (msg->type == GW_MSG_ITERATION || msg->type == GW_MSG_PROCEED)
        sim_trace("%s > %s: %s pause=%" PRIu64 " due=%" PRIu64 " wish=%u", from, to, name,
                  msg->iteration.pause, msg->iteration.due, msg->iteration.wish);
    else if (name)
        sim_trace("%s > %s: %s", from, to, name);
}

void sim_tally_message(const char *from, const char *to, const gw_msg *msg)
{
    tally.messages++;
    if (plan.rounds)
        sim_rounds_observe(from, msg);
    tally.skips += msg->type == GW_MSG_SKIP;
    tally.resumed_stages += msg->type == GW_MSG_RESUME && msg->transfer.staged;
    tally.barriers += msg->type == GW_MSG_RELEASE;
    tally.redials += msg->type == GW_MSG_OPEN && msg->open.serial > 1;
    tally.rejoins += msg->type == GW_MSG_ADMIT && msg->join.incarnation > 1;
    tally.evictions += msg->type == GW_MSG_END && msg->outcome.status == GW_ERR_EVICTED;
    tally.root_takeovers +=
        msg->type == GW_MSG_VERDICT && msg->first.kind == GW_FIRST_SUPPLY && msg->first.attempt > 1;
    if (world.verbose)
        trace(from, to, msg);
}

bool sim_tally_print(void)
{
    bool all = true;
#define PRINT(name)                                                                                \
    printf("%-20s %12" PRIu64 "\n", #name, tally.name);                                            \
    all &= tally.name > 0;
    SIM_TALLIES(PRINT)
    bool thorough = all;
    puts("excused:");
    SIM_EXCUSES(PRINT)
#undef PRINT
    return thorough;
}
