#include "tests/sim/dial.h"

#include "tests/sim/net.h"
#include "tests/sim/plan.h"
#include "tests/sim/world.h"

enum { MAX_PORTS = 128, MAX_PARTITIONS = 128 };

struct gw_dial {
    gw_dial_request request;
    sim_process *process;
    sim_event arrival, answer, deadline;
    gw_conn *conn;
    gw_status status;
    bool over;
};

static sim_listener *listeners[MAX_PORTS];

static struct {
    const sim_process *a, *b;
    gw_time until;
} partitions[MAX_PARTITIONS];
static size_t partition_count;

void sim_routes_reset(void)
{
    memset(listeners, 0, sizeof listeners);
    partition_count = 0;
}

void sim_listen(uint16_t port, sim_listener *listener)
{
    listeners[port] = listener;
}

void sim_partition(const sim_process *a, const sim_process *b, gw_time until)
{
    partitions[partition_count].a = a;
    partitions[partition_count].b = b;
    partitions[partition_count++].until = until;
}

gw_time sim_reachable_at(const sim_process *a, const sim_process *b)
{
    gw_time at = 0;
    for (size_t i = 0; i < partition_count; i++) {
        const sim_process *one = partitions[i].a, *other = partitions[i].b;
        if ((one == a && (!other || other == b)) || (one == b && (!other || other == a)))
            at = GW_MAX(at, partitions[i].until);
    }
    return at;
}

static void cancel(gw_dial *dial)
{
    dial->over = true;
    gw_conn_close(&dial->conn);
}

static sim_conn_kind kind_for(const gw_dial_request *request)
{
    if (request->purpose == GW_PURPOSE_CONTROL)
        return SIM_CONTROL;
    if (plan.shm && !sim_one_in(4))
        return SIM_SHM_LANE;
    return plan.rdma && !request->avoid_rdma ? SIM_RDMA_LANE : SIM_TCP_LANE;
}

static void on_arrival(sim_event *event)
{
    gw_dial *dial = GW_OWNER(event, gw_dial, arrival);
    sim_listener *listener = listeners[dial->request.address.port];
    sim_process *host = listener ? listener->process : NULL;
    if (dial->over)
        return;
    if (host && (host->vanished || host->paused_until > world.now ||
                 sim_reachable_at(dial->process, host) > world.now)) {
        sim_after(event, 20 * GW_MS);
        return;
    }
    if (!host || host->ended) {
        dial->status = GW_ERR_TRANSPORT;
    } else if (!listener->open) {
        dial->status = GW_ERR_REFUSED;
    } else {
        sim_conn *conn = sim_connect(dial->process, host, kind_for(&dial->request));
        dial->conn = &conn->conn;
        sim_process_wake(host);
        listener->accept(listener, dial->request.engine, &conn->peer->conn);
    }
    sim_after(&dial->answer, sim_latency());
}

static void finish(gw_dial *dial)
{
    gw_error why;
    gw_error_set(&why, dial->status, "%s", dial->status ? gw_status_text(dial->status) : "");
    dial->over = true;
    dial->request.done(dial->request.owner, dial->conn, &why);
}

static void on_answer(sim_event *event)
{
    gw_dial *dial = GW_OWNER(event, gw_dial, answer);
    if (!dial->over)
        finish(dial);
}

static void on_deadline(sim_event *event)
{
    gw_dial *dial = GW_OWNER(event, gw_dial, deadline);
    if (dial->over)
        return;
    gw_conn_close(&dial->conn);
    dial->status = GW_ERR_TIMEOUT;
    finish(dial);
}

static gw_dial *start(gw_dialer *dialer, const gw_dial_request *request)
{
    sim_process *process = GW_OWNER(dialer, sim_process, dialer);
    gw_dial *dial = SIM_NEW(gw_dial);
    *dial = (gw_dial){.request = *request,
                      .process = process,
                      .arrival = {.run = on_arrival},
                      .answer = {.run = on_answer, .process = process},
                      .deadline = {.run = on_deadline, .process = process}};
    sim_after(&dial->arrival, sim_latency());
    sim_after(&dial->deadline, request->timeout);
    return dial;
}

gw_context sim_context(sim_process *process, gw_settings *settings)
{
    process->dialer = (gw_dialer){start, cancel};
    return (gw_context){settings, &process->log, &process->now, &process->dialer,
                        process->identity};
}
