/*
 * The rdma transport: reliable connected queue pairs, set up through librdmacm. A lane starts as a
 * tcp handshake, whose WELCOME offers the server's RDMA addresses and a ticket to connect with.
 */
#ifndef GW_COMMON_TRANSPORT_RDMA_RDMA_H
#define GW_COMMON_TRANSPORT_RDMA_RDMA_H

#include "common/transport/base/base_conn.h"
#include "common/transport/rdma/choice.h"

/* ---- The devices of one server or trainer. Thread-safe. ---- */

typedef struct gw_rdma gw_rdma;

typedef enum {
    GW_ACCESS_BUFFER, /* the library's own, for messages and bouncing */
    GW_ACCESS_USER,   /* a trainer's; no peer gets its key */
    GW_ACCESS_INBOX,  /* peers write it */
    GW_ACCESS_SHARD   /* peers read it */
} gw_access;

/*
 * Fails with the reason if no device has a working port with an address. `*present` then tells a
 * host that has no RDMA at all from one where it is broken.
 */
gw_status gw_rdma_open(const gw_settings *settings, gw_rdma **rdma, bool *present, gw_error *err);
void gw_rdma_close(gw_rdma *rdma);

/* A warning about settings that could not be honoured, or NULL. */
const char *gw_rdma_caveat(const gw_rdma *rdma);

/*
 * For a server: picks the ports to listen on. Those are the ones with the settings' interface, or
 * else all, starting with the one that has the address `preferred`, which may be NULL. With
 * `alone`, that one is enough, unless the settings name devices.
 */
gw_status gw_rdma_choose(gw_rdma *rdma, const gw_endpoint *preferred, bool alone, gw_error *err);

/* After gw_rdma_choose(). The first says "mlx5_0 at 10.0.0.7, mlx5_1 at 10.0.1.7". */
const char *gw_rdma_chosen(const gw_rdma *rdma);
uint32_t gw_rdma_engines_wanted(const gw_rdma *rdma);
gw_engine_plan gw_rdma_plan(const gw_rdma *rdma, uint32_t engine);
const char *gw_rdma_plan_device(const gw_rdma *rdma, const gw_engine_plan *plan);

/* The largest region that the settings and the devices in use allow. */
size_t gw_rdma_max_region(gw_rdma *rdma);

/* Registers with every device in use, or with none. */
gw_status gw_rdma_register(gw_rdma *rdma, gw_region *region, gw_access access, gw_error *err);
void gw_rdma_deregister(gw_rdma *rdma, gw_region *region);

/* False once a device has come into use that the region is not registered with. */
bool gw_rdma_covers(gw_rdma *rdma, const gw_region *region);

/* Registers a GPU's or NPU's memory: at `offset` in a dma-buf, or with -1 as peer memory. */
gw_status gw_rdma_register_device(gw_rdma *rdma, gw_region *region, int dma_buf, size_t offset,
                                  gw_error *err);

/* ---- One loop's connections. ---- */

typedef struct gw_rdma_iface gw_rdma_iface;

gw_status gw_rdma_iface_open(gw_rdma *rdma, gw_loop *loop, gw_rdma_iface **out, gw_error *err);

/* Every connection must be closed, and the loop drained. */
void gw_rdma_iface_close(gw_rdma_iface *iface);

/* A local NIC, and the server's address to reach from it. */
typedef struct gw_rdma_path {
    const struct gw_nic *nic;
    gw_endpoint to;
    bool on_fallback; /* a better one is down or in doubt */
    uint32_t fresh;   /* how many paths, this one included, have not failed lately */
} gw_rdma_path;

/* Chooses the best path to one of the addresses of an offer. */
gw_status gw_rdma_find_path(gw_rdma_iface *iface, const char *addresses, gw_rdma_path *found,
                            gw_error *err);

/* Takes up an offer. `ready` is called with the connection's owner once it may send. */
gw_status gw_rdma_connect(gw_rdma_iface *iface, const gw_rdma_path *path,
                          const uint8_t ticket[GW_NONCE_BYTES], void (*ready)(void *owner),
                          gw_conn **conn, gw_error *err);

/* Listens on every chosen port, with receive buffers for `lanes` trainers on the plan's first. */
gw_status gw_rdma_listen(gw_rdma_iface *iface, const gw_engine_plan *plan, uint32_t lanes,
                         void (*accepted)(void *owner, gw_conn *conn), void *owner, gw_error *err);

bool gw_rdma_shares_receives(const gw_rdma_iface *iface);

/* Fills in addresses and a ticket for one lane, or why there is none. */
void gw_rdma_offer(gw_rdma_iface *iface, gw_welcome *welcome);

/*
 * Takes the interface out of service: breaks every connection by the next tick, and makes no more
 * offers.
 */
void gw_rdma_retire(gw_rdma_iface *iface, const char *why);

#endif
