/*
 * The link between a member and the coordinator. It outlives its connections: each side counts the
 * numbered messages it has received, and a new connection resumes from the other's count.
 */
#ifndef GW_COMMON_PROTO_CHANNEL_H
#define GW_COMMON_PROTO_CHANNEL_H

#include "common/base/fifo.h"
#include "common/proto/conn.h"

typedef struct gw_channel {
    gw_conn *conn; /* NULL between connections */
    gw_fifo unacked;
    size_t withheld; /* bytes at the end of `unacked` that may not be sent yet */
    uint64_t acked, received;
} gw_channel;

/* Whether messages of this type are counted, and so delivered exactly once. */
static inline bool gw_msg_numbered(const gw_msg *msg)
{
    return msg->type >= GW_MSG_VIEW && msg->type < GW_MSG_OPEN;
}

/* A numbered message is kept until the peer has it. Any other is lost if there is no connection. */
void gw_channel_send(gw_channel *channel, const gw_msg *msg);

/*
 * Queues a numbered message without sending it. gw_channel_release() sends the oldest `bytes` of
 * those.
 */
void gw_channel_withhold(gw_channel *channel, const gw_msg *msg);
void gw_channel_release(gw_channel *channel, size_t bytes);

/*
 * Drops what the peer has acknowledged: `count` numbered messages in all. False if it cannot have
 * received that many, or has acknowledged more before.
 */
bool gw_channel_ack(gw_channel *channel, uint64_t count);

/* The peer has gone for good, so what it was sent counts as received. */
void gw_channel_write_off(gw_channel *channel);

/* Switches to `conn`, and resends everything that was not acknowledged. */
void gw_channel_resume(gw_channel *channel, gw_conn *conn);

void gw_channel_hang_up(gw_channel *channel);

/* Hangs up and forgets everything. */
void gw_channel_reset(gw_channel *channel);

#endif
