/* The rdma transport: reliable connected queue pairs, set up through librdmacm. */
#ifndef GW_COMMON_TRANSPORT_RDMA_H
#define GW_COMMON_TRANSPORT_RDMA_H

#include "common/transport/carrier.h"

/* ---- The devices of one server or trainer. Thread-safe. ---- */

typedef struct gw_rdma gw_rdma;

typedef enum {
    GW_ACCESS_BUFFER, /* the library's own, for messages and bouncing */
    GW_ACCESS_USER,   /* a trainer's; no peer gets its key */
    GW_ACCESS_INBOX,  /* peers write it */
    GW_ACCESS_SHARD   /* peers read it */
} gw_access;

/*
 * Fails with the reason if no device has a working port. `*present` then tells a host that has no
 * RDMA at all from one where it is broken.
 */
gw_status gw_rdma_open(const gw_settings *settings, gw_rdma **rdma, bool *present, gw_error *err);
void gw_rdma_close(gw_rdma *rdma);

/*
 * For a server: picks the device to listen on. That is the one with the settings' interface, or
 * else with the address `preferred` (which may be NULL), or else any with an address.
 */
gw_status gw_rdma_choose(gw_rdma *rdma, const gw_endpoint *preferred, gw_error *err);

/* "mlx5_0 at 10.0.0.7", after gw_rdma_choose(). */
const char *gw_rdma_chosen(const gw_rdma *rdma);

/* The largest region that the settings and the devices in use allow. */
size_t gw_rdma_max_region(gw_rdma *rdma);

/* Registers with every device in use, or with none. */
gw_status gw_rdma_register(gw_rdma *rdma, gw_region *region, gw_access access, gw_error *err);
void gw_rdma_deregister(gw_rdma *rdma, gw_region *region);

/* The same for a GPU's or NPU's memory: at `offset` in a dma-buf, or with -1 as peer memory. */
gw_status gw_rdma_register_device(gw_rdma *rdma, gw_region *region, int dma_buf, size_t offset,
                                  gw_error *err);

/* ---- One loop's connections. ---- */

typedef struct gw_rdma_hub gw_rdma_hub;

gw_status gw_rdma_hub_open(gw_rdma *rdma, gw_loop *loop, gw_rdma_hub **out, gw_error *err);

/* Every connection must be closed, and the loop drained. */
void gw_rdma_hub_close(gw_rdma_hub *hub);

/* Takes up an offer. `ready` is called with the connection's owner once it may send. */
gw_status gw_rdma_connect(gw_rdma_hub *hub, const gw_welcome *offer, void (*ready)(void *owner),
                          gw_conn **conn, gw_error *err);

/* Listens on the chosen device, with receive buffers for `lanes` trainers. */
gw_status gw_rdma_listen(gw_rdma_hub *hub, uint32_t lanes,
                         void (*accepted)(void *owner, gw_conn *conn), void *owner, gw_error *err);

bool gw_rdma_shares_receives(const gw_rdma_hub *hub);

/* Fills in an address and a ticket for one connection, or why there is none. */
void gw_rdma_offer(gw_rdma_hub *hub, gw_welcome *welcome);

/* Breaks every connection by the next tick, and makes no more offers. */
void gw_rdma_retire(gw_rdma_hub *hub, const char *why);

#endif
