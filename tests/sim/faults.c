/*
 * A mild fault must change nothing but timing. A grave one marks its victim as harmed, and only
 * that excuses an eviction or a failed job.
 */
#include "tests/sim/faults.h"

#include "tests/sim/coordinator.h"
#include "tests/sim/dial.h"
#include "tests/sim/net.h"
#include "tests/sim/plan.h"
#include "tests/sim/resizing.h"
#include "tests/sim/server.h"
#include "tests/sim/succession.h"
#include "tests/sim/tally.h"
#include "tests/sim/trainer/trainer.h"
#include "tests/sim/world.h"

#define MILD_OUTAGE (SIM_DEAD_AFTER * 2 / 5)

typedef struct fault {
    sim_event event;
    sim_conn *conn;
} fault;

static uint32_t faults_left;
static bool commit_struck;
static uint32_t moments_struck; /* a bit for each of `moments` */
static gw_time calm_until;      /* mild faults on heartbeats must not add up to a grave one */

void sim_faults_reset(void)
{
    faults_left = plan.faults;
    calm_until = 0;
    sim_resizing_reset();
    commit_struck = false;
    moments_struck = 0;
}

static bool is_trainer(const sim_process *process)
{
    return process->session && process->session->role == GW_ROLE_TRAINER;
}

static void pause_for(sim_process *victim, gw_time time)
{
    sim_trace("FAULT: %s pauses for %gs", victim->log.who, gw_seconds(time));
    tally.pauses++;
    victim->paused_until = GW_MAX(victim->paused_until, world.now + time);
}

static void cut_off(const sim_process *victim, const sim_process *from, gw_time until)
{
    sim_trace("FAULT: %s is cut off from %s until %g", victim->log.who,
              from ? from->log.who : "all", gw_seconds(until));
    tally.partitions++;
    sim_partition(victim, from, until);
}

static void break_conn(sim_conn *conn)
{
    unsigned noticing = (unsigned)sim_below(3);
    sim_trace("FAULT: a connection between %s and %s breaks, and %u ends notice",
              conn->process->log.who, conn->peer->process->log.who, noticing);
    tally.black_holes += !noticing;
    tally.resets += noticing > 0;
    sim_conn_mute(conn);
    if (noticing)
        sim_conn_reset(conn);
    if (noticing == 2)
        sim_conn_reset(conn->peer);
}

static void strike_mildly(sim_conn *conn)
{
    uint64_t kind = sim_below(6);
    bool spares_heartbeats = conn->kind != SIM_CONTROL && kind >= 2;
    if (!spares_heartbeats && world.now < calm_until)
        return;
    if (!spares_heartbeats)
        calm_until = world.now + 2 * SIM_DEAD_AFTER;
    if (kind == 0)
        pause_for(conn->process, sim_below(MILD_OUTAGE));
    else if (kind <= 2)
        cut_off(conn->process, kind == 1 ? NULL : conn->peer->process,
                world.now + sim_below(MILD_OUTAGE));
    else
        break_conn(conn);
}

/* A trainer's last messages to a server may arrive late, and the news of its death later still. */
static void delay_last_messages(const sim_process *trainer, const sim_process *server)
{
    if (world.now < calm_until)
        return;
    calm_until = world.now + 2 * SIM_DEAD_AFTER;
    cut_off(trainer, server, world.now + sim_below(MILD_OUTAGE));
    cut_off(sim_coordinator_process(), server, world.now + MILD_OUTAGE);
}

static void crash(sim_process *victim)
{
    sim_trace("FAULT: %s crashes", victim->log.who);
    tally.crashes++;
    victim->vanished = sim_one_in(3);
    sim_process_end(victim);
}

static void strike_gravely(sim_process *victim, const sim_process *peer)
{
    gw_time outage = sim_between(SIM_DEAD_AFTER / 2, 3 * SIM_DEAD_AFTER);
    uint64_t kind = sim_below(8);
    bool awake = victim->paused_until <= world.now;
    if (kind == 2 && awake && victim->session && victim->session->job && !is_trainer(victim) &&
        plan.anyone_dies) {
        tally.stops++;
        victim->stopped = true;
        victim->harm = victim->harm ? victim->harm : SIM_STOPPED;
        sim_server_stop(victim);
        return;
    }
    victim->harm = SIM_HARMED;
    if (is_trainer(victim) && peer->session && sim_one_in(2))
        delay_last_messages(victim, peer);
    if (kind == 0) {
        pause_for(victim, outage);
    } else if (kind == 1) {
        victim->cut_off = true;
        cut_off(victim, is_trainer(victim) && sim_one_in(2) ? peer : NULL,
                !plan.large && sim_one_in(3) ? SIM_NEVER : world.now + outage);
    } else if (kind == 2 && awake && is_trainer(victim) && victim->session->job) {
        tally.aborts++;
        sim_trainer_abort(victim);
    } else {
        crash(victim);
    }
}

/* These faults do not set `harm`: the job must go on, under this coordinator or the next. */
static void strike_coordinator(sim_event *event)
{
    sim_process *victim = (sim_process *)sim_coordinator_process();
    (void)event;
    if (!sim_coordinator() || !sim_succession_ready())
        return;
    gw_time outage = sim_between(SIM_DEAD_AFTER / 2, 3 * SIM_DEAD_AFTER);
    uint64_t kind = sim_below(plan.succession == SIM_ELECTION ? 5 : 3);
    calm_until = world.now + outage + 3 * SIM_DEAD_AFTER;
    if (kind == 0)
        pause_for(victim, outage);
    else if (kind <= 2)
        crash(victim);
    else
        cut_off(victim, kind == 3 ? NULL : sim_succession_store(), world.now + outage);
}

void sim_faults_consider_commit(void)
{
    if (!plan.succession || commit_struck || !sim_one_in(3))
        return;
    commit_struck = true;
    sim_event *event = SIM_NEW(sim_event);
    event->run = strike_coordinator;
    sim_after(event, sim_below(plan.disk_delay));
}

static bool may_die(const sim_process *process)
{
    if (plan.large && process->session && !process->session->job)
        return false;
    if (!process->session && plan.succession)
        return false;
    return is_trainer(process) ? plan.trainers_die
                               : plan.anyone_dies || (process->session && plan.servers_die);
}

static void strike_at_start(sim_event *event)
{
    event->process->harm = SIM_HARMED;
    tally.early_deaths++;
    crash(event->process);
}

void sim_faults_consider_start(sim_process *member)
{
    if (plan.large || !faults_left || !may_die(member) || !sim_one_in(100))
        return;
    faults_left--;
    sim_event *event = SIM_NEW(sim_event);
    *event = (sim_event){.run = strike_at_start, .process = member};
    sim_after(event, sim_below(2 * plan.latency));
}

static void strike(sim_event *event)
{
    sim_conn *conn = GW_OWNER(event, fault, event)->conn;
    conn = sim_one_in(2) ? conn : conn->peer;
    if (conn->process->ended)
        return;
    if (plan.succession && sim_one_in(2))
        strike_coordinator(event);
    else if (may_die(conn->process) && !sim_one_in(3))
        strike_gravely(conn->process, conn->peer->process);
    else
        strike_mildly(conn);
}

static void strike_after(void (*run)(sim_event *), sim_conn *conn, gw_time delay)
{
    fault *f = SIM_NEW(fault);
    *f = (fault){{.run = run}, conn};
    sim_after(&f->event, delay);
}

/* ---- Moments too short for faults at random times to find. `conn` is the receiver's end. ---- */

static bool supplies_initial_values(const sim_conn *conn, const gw_msg *msg)
{
    return msg->type == GW_MSG_STORE && msg->store.attempt && may_die(conn->peer->process);
}

static bool is_replacements_gradient(const sim_conn *conn, const gw_msg *msg)
{
    const sim_process *sender = conn->peer->process;
    return msg->type == GW_MSG_DATA && is_trainer(sender) && sender->session->incarnation > 1 &&
           (sim_plan_has(SIM_CLIPPED) || sim_plan_has(SIM_GROUPED) || sim_plan_has(SIM_STAGED));
}

static bool awaits_decision(const sim_conn *conn, const gw_msg *msg)
{
    (void)conn;
    return msg->type == GW_MSG_STAGED && plan.servers_die;
}

static bool is_indispensable_push(const sim_conn *conn, const gw_msg *msg)
{
    return msg->type == GW_MSG_PUSH && plan.ends_iterations && !plan.settings.job.min_trainers &&
           *plan.settings.job.checkpoint_dir && may_die(conn->peer->process);
}

static bool is_only_trainers_new_rate(const sim_conn *conn, const gw_msg *msg)
{
    return msg->type == GW_MSG_PUSH && msg->push.hyper.lr > 1 && plan.settings.job.trainers == 1 &&
           plan.settings.job.servers > 1 && *plan.settings.job.checkpoint_dir &&
           may_die(conn->peer->process);
}

static bool decides_after_a_barrier(const sim_conn *conn, const gw_msg *msg)
{
    const gw_settings *s = &plan.settings;
    const sim_process *sender = conn->peer->process;
    return msg->type == GW_MSG_DECIDE && plan.edits && plan.launcher_watches &&
           s->job.min_trainers && s->job.min_trainers < s->job.trainers && may_die(sender) &&
           sim_trainer_barriers(sender);
}

static bool only_server_follows_a_takeover(const sim_conn *conn, const gw_msg *msg)
{
    return msg->type == GW_MSG_ADMIT && plan.settings.job.servers == 1 && !plan.resizes &&
           !is_trainer(conn->process) && sim_succession_has_left("sim:1");
}

static void pause_receiver(sim_event *event)
{
    sim_process *receiver = GW_OWNER(event, fault, event)->conn->process;
    if (receiver->ended)
        return;
    receiver->harm = SIM_HARMED;
    pause_for(receiver, sim_between(SIM_DEAD_AFTER * 4 / 5, SIM_DEAD_AFTER));
}

static void crash_sender_in_sight(sim_event *event)
{
    sim_process *sender = GW_OWNER(event, fault, event)->conn->peer->process;
    if (sender->ended)
        return;
    sender->harm = SIM_HARMED;
    crash(sender);
}

static void crash_sender(sim_event *event)
{
    const sim_conn *conn = GW_OWNER(event, fault, event)->conn;
    sim_process *sender = conn->peer->process;
    if (sender->ended)
        return;
    sender->harm = SIM_HARMED;
    if (is_trainer(sender))
        delay_last_messages(sender, conn->process);
    crash(sender);
}

/* From now until it crashes, the sender reaches no other server than this one. */
static void isolate_sender(sim_event *event)
{
    sim_conn *conn = GW_OWNER(event, fault, event)->conn;
    sim_process *sender = conn->peer->process;
    if (sender->ended)
        return;
    sender->harm = SIM_HARMED;
    GW_LIST_EACH (other, &world.processes, const sim_process, link)
        if (other->session && !is_trainer(other) && other != conn->process)
            cut_off(sender, other, SIM_NEVER);
    strike_after(crash_sender, conn, 4 * plan.latency);
}

static void break_lane(sim_event *event)
{
    sim_conn *conn = GW_OWNER(event, fault, event)->conn;
    if (!conn->process->ended)
        break_conn(conn);
}

static const struct {
    bool (*has_come)(const sim_conn *conn, const gw_msg *msg);
    void (*strike)(sim_event *event);
    uint32_t odds, latencies; /* for each such message, and the longest delay */
} moments[] = {
    {supplies_initial_values, crash_sender, 30,
     2},                                          /* its values land after those of the next root */
    {is_replacements_gradient, break_lane, 4, 0}, /* the step is decided before it has the norm */
    {awaits_decision, crash_sender, 8, 0},        /* the new owner inherits a prepared step */
    {is_indispensable_push, crash_sender, 16, 4}, /* the last checkpoint has half an iteration */
    {is_only_trainers_new_rate, isolate_sender, 4, 0},      /* only some shards hear of the rate */
    {decides_after_a_barrier, crash_sender_in_sight, 2, 0}, /* the others have yet to decide */
    {only_server_follows_a_takeover, pause_receiver, 2, 0}, /* trainers have nobody to ask */
};

static void consider_moments(sim_conn *conn, const gw_msg *msg)
{
    for (uint32_t i = 0; plan.faults && !plan.large && i < GW_LENGTH(moments); i++) {
        if (moments_struck >> i & 1 || !moments[i].has_come(conn, msg) ||
            !sim_one_in(moments[i].odds))
            continue;
        moments_struck |= 1U << i;
        strike_after(moments[i].strike, conn, moments[i].latencies * sim_below(plan.latency));
    }
}

void sim_faults_consider(sim_conn *conn, const gw_msg *msg)
{
    bool routine = msg->type == GW_MSG_HEARTBEAT || msg->type == GW_MSG_REPORT ||
                   msg->type == GW_MSG_PING || msg->type == GW_MSG_PONG;
    bool rare = msg->type == GW_MSG_STORE || msg->type == GW_MSG_SNAPSHOT ||
                msg->type == GW_MSG_SKIP ||
                (plan.succession && (msg->type == GW_MSG_WRITTEN || msg->type == GW_MSG_LEAVE));
    sim_resizing_consider(msg);
    consider_moments(conn, msg);
    if (routine || !faults_left || !sim_one_in(1 + plan.fault_odds / (rare ? 8 : 1)))
        return;
    faults_left--;
    strike_after(strike, conn, sim_below(plan.latency));
}
