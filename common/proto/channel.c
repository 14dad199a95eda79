#include "common/proto/channel.h"

#include "common/base/assert.h"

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
    size_t size = gw_fifo_size(&channel->unacked) - channel->withheld - offset;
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

void gw_channel_write_off(gw_channel *channel)
{
    gw_channel_ack(channel, UINT64_MAX);
    if (!gw_fifo_size(&channel->unacked))
        gw_fifo_free(&channel->unacked);
}

static void send_from(const gw_channel *channel, size_t offset)
{
    gw_conn *conn = channel->conn;
    gw_msg msg;
    for (size_t size; conn && (size = read_unacked(channel, offset, &msg)); offset += size)
        gw_conn_send(conn, &msg);
}

void gw_channel_resume(gw_channel *channel, gw_conn *conn)
{
    channel->conn = conn;
    send_from(channel, 0);
}

void gw_channel_withhold(gw_channel *channel, const gw_msg *msg)
{
    size_t before = gw_fifo_size(&channel->unacked);
    gw_frame_write(&channel->unacked.buf, msg);
    channel->withheld += gw_fifo_size(&channel->unacked) - before;
}

void gw_channel_release(gw_channel *channel, size_t bytes)
{
    size_t offset = gw_fifo_size(&channel->unacked) - channel->withheld;
    GW_ASSERT(bytes <= channel->withheld && channel->withheld <= gw_fifo_size(&channel->unacked));
    channel->withheld -= bytes;
    if (bytes)
        send_from(channel, offset);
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
