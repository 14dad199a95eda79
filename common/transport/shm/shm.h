/*
 * The shm transport, between processes of one user in one network namespace. Messages pass through
 * two rings, and each side reads large payloads straight from the other's shared memory. A unix
 * socket brings the memory files, and closes when the peer dies. A byte of 0 on it wakes a sleeping
 * peer. Any other is the errno of a mapping that has failed, and is the last byte sent.
 */
#ifndef GW_COMMON_TRANSPORT_SHM_SHM_H
#define GW_COMMON_TRANSPORT_SHM_SHM_H

#include "common/os/shared.h"
#include "common/transport/base/base_conn.h"

typedef struct gw_shm_listener {
    /* Set by the owner before gw_shm_listen(). */
    gw_loop *loop;
    const gw_shared *memory; /* may be NULL */
    void (*accepted)(void *owner, gw_conn *conn);
    void *owner;

    gw_shm_offer offer;
    gw_watch watch;
    gw_task ticker;
} gw_shm_listener;

gw_status gw_shm_listen(gw_shm_listener *listener, gw_error *err);

/* Does nothing to one that is not listening. */
void gw_shm_stop_listening(gw_shm_listener *listener);

/*
 * Takes up an offer. `ready` is called with the connection's owner once it may send. Without a
 * connection, `why` has GW_OK if the server is merely on another host.
 *
 * If either side ever fails to map the other's memory, the connection breaks and the cause is left
 * in `*no_mapping`, which must last while the loop runs. Later calls fail with that cause.
 */
gw_conn *gw_shm_connect(gw_loop *loop, const gw_shared *memory, const gw_shm_offer *offer,
                        gw_error *no_mapping, void (*ready)(void *owner), gw_error *why);

#endif
