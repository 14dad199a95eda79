/* The RDMA devices that a process uses. */
#ifndef GW_COMMON_TRANSPORT_RDMA_DEVICE_H
#define GW_COMMON_TRANSPORT_RDMA_DEVICE_H

#include "common/transport/rdma/private.h"

/* Finds the device of `verbs`, and takes it into use if this is the first time. */
gw_status gw_rdma_device(gw_rdma *rdma, struct ibv_context *verbs, gw_device **device,
                         gw_error *err);

/* Why the device of `verbs` is of no more use, or NULL. */
const char *gw_rdma_why_lost(gw_rdma *rdma, const struct ibv_context *verbs);

/* Checks that the port to which `id` is bound is up, and can move a whole chunk at once. */
gw_status gw_rdma_check_port(const gw_rdma *rdma, const struct rdma_cm_id *id, gw_error *err);

/* A non-blocking channel for librdmacm's events. */
gw_status gw_rdma_channel_open(struct rdma_event_channel **channel, gw_error *err);
void gw_rdma_channel_close(struct rdma_event_channel *channel);

/* Makes a descriptor that rdma-core opened non-blocking, and has forked children close it. */
void gw_rdma_adopt_fd(int fd);

#endif
