#include "tests/sim/resizing.h"

#include <stdio.h>

#include "tests/sim/coordinator.h"
#include "tests/sim/net.h"
#include "tests/sim/plan.h"
#include "tests/sim/server.h"
#include "tests/sim/tally.h"
#include "tests/sim/verdict.h"
#include "tests/sim/world.h"

static struct {
    uint32_t left, started;
    uint64_t drained; /* a bit for each server that it has asked for */
    gw_view view;     /* the newest */
    bool was_alone;   /* some view had no second server for the backups */
    sim_event next;
} resizing;

static void ignore(void *owner, const gw_msg *msg)
{
    (void)owner;
    (void)msg;
}

static void drain(uint32_t server)
{
    static const gw_conn_events events = {.message = ignore};
    sim_process *host = (sim_process *)sim_coordinator_process();
    sim_conn *operator= sim_connect(host, host, SIM_MAILBOX);
    gw_conn *conn = &operator->conn;
    char name[16];
    snprintf(name, sizeof name, "%u", server);
    sim_trace("RESIZE: draining server %s", name);
    resizing.drained |= UINT64_C(1) << server;
    gw_coordinator_accept(sim_coordinator(), &operator->peer->conn);
    gw_conn_adopt(conn, &events, NULL);
    gw_conn_send(conn, &(gw_msg){.type = GW_MSG_DRAIN, .outcome.text = name});
    gw_conn_close(&conn);
}

static void resize(sim_event *event)
{
    (void)event;
    if (!sim_coordinator())
        return;
    if (sim_one_in(2)) {
        drain((uint32_t)sim_below(resizing.started));
        return;
    }
    sim_trace("RESIZE: starting another server");
    sim_server_start(resizing.started++);
}

void sim_resizing_reset(void)
{
    resizing.left = plan.resizes;
    resizing.started = (uint32_t)plan.settings.job.servers;
    resizing.drained = resizing.view.number = 0;
    resizing.was_alone = false;
    resizing.next = (sim_event){.run = resize};
}

static void count_changes(const gw_view *before, const gw_view *view)
{
    for (uint32_t i = 0; i < before->server_count; i++) {
        bool went = before->servers[i].state != GW_GONE && view->servers[i].state == GW_GONE;
        tally.drains += went && before->servers[i].state == GW_DRAINING;
        tally.failovers += went && before->servers[i].state == GW_SERVING;
    }
    tally.new_servers += view->server_count - before->server_count;
}

static void note_view(gw_bytes bytes)
{
    static gw_view view;
    uint32_t serving = 0;
    gw_error err;
    SIM_REQUIRE(!gw_view_read(bytes, &view, &err), "%s", err.text);
    if (view.number <= resizing.view.number)
        return;
    if (resizing.view.number)
        count_changes(&resizing.view, &view);
    SIM_REQUIRE(!gw_view_read(bytes, &resizing.view, &err), "%s", err.text);
    for (uint32_t i = 0; i < view.server_count; i++)
        serving += view.servers[i].state == GW_SERVING;
    resizing.was_alone |= serving < 2;
}

/* Resizes come during steps, and while a checkpoint that a trainer asked for is being written. */
static bool is_occasion(const gw_msg *msg)
{
    bool kept_for_a_save = plan.save_odds && resizing.left == 1;
    return msg->type == GW_MSG_SAVING ||
           (msg->type == GW_MSG_PUSH && !kept_for_a_save &&
            sim_one_in(1 + plan.settings.job.trainers * plan.tensor_count));
}

void sim_resizing_consider(const gw_msg *msg)
{
    if (msg->type == GW_MSG_VIEW && !plan.large)
        note_view(msg->view);
    if (!resizing.left || resizing.next.pending || !is_occasion(msg))
        return;
    resizing.left--;
    sim_after(&resizing.next, sim_below(plan.latency));
}

/* A server that is drained before its ADMIT arrives does not know its index. */
bool sim_server_was_drained(const sim_process *server)
{
    if (server->session->job)
        return resizing.drained >> server->session->rank & 1;
    for (uint32_t i = 0; i < resizing.view.server_count; i++)
        if (gw_view_address(&resizing.view, i, "sim").port == server->session->advertised.port)
            return resizing.drained >> i & 1;
    return false;
}

static bool is_harmed_server(const sim_process *process)
{
    return process->session && process->session->role == GW_ROLE_SERVER && sim_is_victim(process);
}

static bool is_harmed(uint32_t engine)
{
    uint32_t index, server = gw_view_server_of(&resizing.view, engine, &index);
    uint16_t port = gw_view_address(&resizing.view, server, "sim").port;
    GW_LIST_EACH (process, &world.processes, const sim_process, link)
        if (is_harmed_server(process) && process->session->advertised.port == port)
            return true;
    return false;
}

static bool has_lost_a_partition(void)
{
    for (uint32_t partition = 0; partition < GW_PARTITIONS; partition++) {
        const gw_view_follower *f = resizing.view.followers[partition];
        bool lost = is_harmed(resizing.view.owners[partition]);
        for (size_t i = 0; lost && i < GW_MAX_FOLLOWERS; i++)
            lost = !(f[i].roles & GW_SYNCED) || is_harmed(f[i].engine);
        if (lost)
            return true;
    }
    return false;
}

/*
 * The last view must have had every copy of some partition on servers that were harmed. With
 * replicas=2 one server never has them all, unless it was once the only one.
 */
bool sim_servers_may_be_lost(void)
{
    uint64_t harmed = 0;
    GW_LIST_EACH (process, &world.processes, const sim_process, link)
        harmed += is_harmed_server(process);
    if (!resizing.view.number)
        return harmed >= (plan.settings.job.replicas > 1 ? plan.settings.job.servers : 1);
    return (plan.settings.job.replicas == 1 || resizing.was_alone || harmed > 1) &&
           has_lost_a_partition();
}
