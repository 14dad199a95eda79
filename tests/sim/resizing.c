/* An operator who adds servers and drains them, and what the ledger must know of owners. */
#include "tests/sim/resizing.h"

#include <stdio.h>

#include "tests/sim/cast.h"
#include "tests/sim/plan.h"
#include "tests/sim/tally.h"

static struct {
    uint32_t left, started;
    bool drained, placed;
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
    resizing.drained = true;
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
    resizing.started = (uint32_t)plan.settings.servers;
    resizing.drained = resizing.placed = false;
    resizing.next = (sim_event){.run = resize};
}

void sim_resizing_consider(const gw_msg *msg)
{
    resizing.placed |= msg->type == GW_MSG_VIEW;
    if (msg->type != GW_MSG_PUSH || !resizing.left || resizing.next.pending ||
        !sim_one_in(1 + plan.settings.trainers * plan.tensor_count))
        return;
    resizing.left--;
    sim_after(&resizing.next, sim_below(plan.latency));
}

/* One loss is always survived, and a further one unless it takes the last copy of something. */
bool sim_servers_may_be_lost(const char *cause)
{
    uint64_t harmed = 0;
    bool stopped = strstr(cause, "SIGTERM");
    GW_LIST_EACH (process, &world.processes, const sim_process, link) {
        bool server = process->session && process->session->role == GW_ROLE_SERVER;
        harmed += server && process->harm;
    }
    bool protected = plan.settings.replicas > 1 && plan.settings.servers > 1 && !resizing.drained;
    bool all_copies = strstr(cause, "only copy");
    return harmed && (stopped || !protected || (harmed > 1 && (all_copies || !resizing.placed)));
}
