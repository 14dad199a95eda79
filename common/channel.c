#include "common/channel.h"

void gw_channel_send(gw_channel *channel, const gw_msg *msg)
{
    if (gw_msg_numbered(msg))
        gw_frame_write(&channel->unacked.buf, msg);
    if (channel->conn)
        gw_conn_send(channel->conn, msg);
}

static size_t read_unacked(const gw_channel *channel, size_t offset, gw_msg *msg)
{
    gw_error ignored;
    size_t size = gw_fifo_size(&channel->unacked) - offset;
    return gw_frame_read((gw_bytes){gw_fifo_at(&channel->unacked, offset), (uint32_t)size}, msg,
                         &ignored);
}

bool gw_channel_ack(gw_channel *channel, uint64_t count)
{
    for (; channel->acked < count; channel->acked++) {
        gw_msg msg;
        size_t size = read_unacked(channel, 0, &msg);
        if (!size)
            return false;
        gw_fifo_drop(&channel->unacked, size);
    }
    return channel->acked == count && !channel->unacked.buf.failed;
}

void gw_channel_resume(gw_channel *channel, gw_conn *conn)
{
    gw_msg msg;
    channel->conn = conn;
    for (size_t offset = 0, size; (size = read_unacked(channel, offset, &msg)); offset += size)
        gw_conn_send(conn, &msg);
}

void gw_channel_hang_up(gw_channel *channel)
{
    gw_conn_close(&channel->conn);
}

void gw_channel_reset(gw_channel *channel)
{
    gw_channel_hang_up(channel);
    gw_fifo_free(&channel->unacked);
    *channel = (gw_channel){0};
}
