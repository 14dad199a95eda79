/*
 * Asynchronous device events. librdmacm gives the whole process one context for each device, so
 * any thread may read an event meant for another's lane. The reader only marks the lane, which
 * its own thread then closes; that is why the list below is the process's.
 */
#include "common/transport/rdma/alarms.h"

#include <errno.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gw_link lanes = {&lanes, &lanes};

void gw_alarms_watch(gw_rdma_lane *lane)
{
    pthread_mutex_lock(&lock);
    gw_list_add(&lanes, &lane->in_process);
    pthread_mutex_unlock(&lock);
}

void gw_alarms_unwatch(gw_rdma_lane *lane)
{
    pthread_mutex_lock(&lock);
    gw_list_remove(&lane->in_process);
    pthread_mutex_unlock(&lock);
}

static bool breaks(const struct ibv_async_event *event, const gw_rdma_lane *lane)
{
    switch (event->event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        return event->element.qp == lane->qp;
    case IBV_EVENT_CQ_ERR:
        return event->element.cq == lane->cq;
    case IBV_EVENT_SRQ_ERR:
        return event->element.srq == lane->srq;
    case IBV_EVENT_PORT_ERR:
        return event->element.port_num == lane->id->port_num;
    case IBV_EVENT_DEVICE_FATAL:
        return true;
    default: /* SRQ_LIMIT_REACHED too: no limit is armed, since credits keep the queue filled */
        return false;
    }
}

static void mark(const struct ibv_async_event *event, gw_rdma_lane *lane)
{
    if (breaks(event, lane))
        lane->alarm = 1 + (int)event->event_type;
    else if (event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED && event->element.qp == lane->qp)
        lane->drained = true;
    else if (event->event_type == IBV_EVENT_COMM_EST && event->element.qp == lane->qp)
        rdma_notify(lane->id, IBV_EVENT_COMM_EST); /* data overtook the last step of the set-up */
}

bool gw_alarms_read(const gw_rail *rail)
{
    struct ibv_context *verbs = rail->device->verbs;
    struct ibv_async_event event;
    bool alive = true;
    while (ibv_get_async_event(verbs, &event) == 0) {
        alive &= event.event_type != IBV_EVENT_DEVICE_FATAL;
        pthread_mutex_lock(&lock);
        GW_LIST_EACH (lane, &lanes, gw_rdma_lane, in_process)
            if (lane->rail->device->verbs == verbs)
                mark(&event, lane);
        pthread_mutex_unlock(&lock);
        ibv_ack_async_event(&event);
    }
    return alive && (errno == EAGAIN || errno == EINTR);
}
