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
        N(END),      N(JOIN),     N(ADMIT),   N(BYE),         N(VIEW),     N(LEAVE),    N(DECLARE),
        N(DECLARED), N(CREATE),   N(CREATED), N(ASK_INITIAL), N(VERDICT),  N(SUPPLIED), N(BARRIER),
        N(RELEASE),  N(ATTACH),   N(SAVE),    N(SAVING),      N(SAVED),    N(FREEZE),   N(FROZEN),
        N(SNAPSHOT), N(HELD),     N(WRITE),   N(WRITTEN),     N(THAW),     N(SETTLE),   N(SETTLED),
        N(OPEN),     N(OPENED),   N(IDLE),    N(ENTER),       N(ENTERED),  N(PUSH),     N(STORE),
        N(GRANT),    N(DATA),     N(DONE),    N(PULL),        N(VALUES),   N(AWAITED),  N(SKIP),
        N(ROWS),     N(STAGED),   N(DECIDE),  N(UPLOAD),      N(UPLOADED), N(ROUND),    N(APPLIED),
        N(CHECK),    N(KEEP),     N(SYNCED),  N(HOLD),        N(RESUME),   N(RESUMED),  N(FOLLOW),
        N(HAVE),     N(FRAGMENT), N(GOT),     N(ITERATION),   N(PROCEED),  N(UNSAVED),  N(FLUSHED),
        N(HALT),     N(BY_NAME),  N(FOUND),   N(WRITING)};
#undef N
    return names[type];
}

/* Writes the main fields of a body that has a gw_request_head. Returns false for any other. */
static bool describe_request(const gw_msg *msg, char *text, size_t size)
{
#define SAY(...) (snprintf(text, size, __VA_ARGS__) > 0)
    switch (msg->type) {
    case GW_MSG_ENTER:
        return SAY("step=%" PRIu64, msg->enter.step);
    case GW_MSG_ENTERED:
        return SAY("step=%" PRIu64, msg->entered.step);
    case GW_MSG_PUSH:
    case GW_MSG_RESUME:
        return SAY("step=%" PRIu64 " barriers=%" PRIu64 "%s", msg->push.step, msg->push.barriers,
                   msg->push.joining ? " joining" : "");
    case GW_MSG_STAGED:
        return SAY("status=%u", msg->staged.status);
    case GW_MSG_DECIDE:
        return SAY("step=%" PRIu64 " decision=%u", msg->decide.step, msg->decide.decision);
    case GW_MSG_PULL:
        return SAY("step=%" PRIu64 "%s", msg->pull.step, msg->pull.joining ? " joining" : "");
    case GW_MSG_ROWS:
        return SAY("step=%" PRIu64 " verb=%u%s", msg->rows.step, msg->rows.verb,
                   msg->rows.joining ? " joining" : "");
    case GW_MSG_STORE:
        return SAY("step=%" PRIu64 " phase=%u outcome=%u", msg->store.step, msg->store.phase,
                   msg->store.outcome);
    case GW_MSG_GRANT:
    case GW_MSG_CHECK:
        return SAY("chunk=%" PRIu64, msg->grant.chunk);
    case GW_MSG_VALUES:
        return SAY("step=%" PRIu64 " chunk=%" PRIu64, msg->values.step, msg->values.chunk);
    case GW_MSG_DONE:
        return SAY("step=%" PRIu64 " status=%u", msg->done.step, msg->done.status);
    case GW_MSG_AWAITED:
        return SAY("step=%" PRIu64 " barriers=%" PRIu64, msg->awaited.step, msg->awaited.barriers);
    case GW_MSG_SKIP:
        return SAY("step=%" PRIu64, msg->skip.step);
    default:
        return false;
    }
#undef SAY
}

/* Heartbeats and their like have no name here, which keeps them out of the trace. */
static void trace(const char *from, const char *to, const gw_msg *msg)
{
    const char *name = type_name(msg->type);
    char fields[96];
    if (describe_request(msg, fields, sizeof fields))
        sim_trace("%s > %s: %s t%u op=%" PRIu64 " %s", from, to, name, msg->head.tensor,
                  msg->head.op, fields);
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
    tally.resumed_stages += msg->type == GW_MSG_RESUME && msg->push.staged;
    tally.barriers += msg->type == GW_MSG_RELEASE;
    tally.redials += msg->type == GW_MSG_OPEN && msg->open.serial > 1;
    tally.rejoins += msg->type == GW_MSG_ADMIT && msg->join.incarnation > 1;
    tally.evictions += msg->type == GW_MSG_END && msg->outcome.status == GW_ERR_EVICTED;
    tally.root_takeovers += msg->type == GW_MSG_VERDICT &&
                            msg->initial.verdict == GW_VERDICT_SUPPLY && msg->initial.attempt > 1;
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
