#include "common/proto/wire.h"

#include <string.h>

#include "common/proto/wire_coders.h"

_Static_assert(sizeof(gw_frame) == GW_FRAME_BYTES, "the header is copied as it is");

/* NULL if no message has this type, which is below GW_MSG_LIMIT. */
static gw_body_coder *coder_of(uint32_t type)
{
    if (type >= GW_MSG_OPEN)
        return gw_lane_coders[type];
    return type >= GW_MSG_JOIN ? gw_control_coders[type] : gw_handshake_coders[type];
}

void gw_frame_write(gw_buf *out, const gw_msg *msg)
{
    gw_frame frame = {.type = (uint16_t)msg->type, .payload = msg->payload};
    gw_codec codec = gw_writer(out);
    size_t start = out->size;
    GW_CODE(&codec, frame);
    coder_of(msg->type)(&codec, (gw_msg *)msg); /* a writer changes nothing */
    if (out->failed)
        return;
    frame.body = (uint32_t)(out->size - start - GW_FRAME_BYTES);
    memcpy(out->data + start, &frame, sizeof frame);
}

gw_status gw_frame_header(const void *data, uint32_t max_body, gw_frame *frame, gw_error *err)
{
    memcpy(frame, data, sizeof *frame);
    if (frame->type >= GW_MSG_LIMIT || !coder_of(frame->type))
        return gw_fail(err, GW_ERR_TRANSPORT, "malformed frame: type %u is not gradwire's",
                       frame->type);
    bool carries = frame->type == GW_MSG_DATA || frame->type == GW_MSG_VALUES ||
                   frame->type == GW_MSG_FRAGMENT;
    if (frame->body > max_body || frame->payload > (carries ? GW_MAX_PAYLOAD : 0) ||
        frame->carriage > (frame->payload ? GW_CARRIED_OFFERED : GW_CARRIED_INLINE))
        return gw_fail(err, GW_ERR_TRANSPORT,
                       "malformed frame: type %u with a body of %u bytes and a payload of %u",
                       frame->type, frame->body, frame->payload);
    return GW_OK;
}

gw_status gw_frame_body(const gw_frame *frame, const void *data, gw_msg *msg, gw_error *err)
{
    gw_codec codec = gw_reader((gw_bytes){data, frame->body});
    memset(msg, 0, sizeof *msg);
    msg->type = frame->type;
    msg->payload = frame->payload;
    coder_of(frame->type)(&codec, msg);
    if (codec.failed || codec.left)
        return gw_fail(err, GW_ERR_TRANSPORT, "malformed frame: %u bytes are no body for type %u",
                       frame->body, frame->type);
    return GW_OK;
}

size_t gw_frame_read(gw_bytes bytes, gw_msg *msg, gw_error *err)
{
    gw_frame frame;
    if (bytes.size < GW_FRAME_BYTES) {
        gw_error_set(err, GW_ERR_TRANSPORT, "malformed frame: the header is cut short");
        return 0;
    }
    if (gw_frame_header(bytes.data, bytes.size - GW_FRAME_BYTES, &frame, err) ||
        gw_frame_body(&frame, (const char *)bytes.data + GW_FRAME_BYTES, msg, err))
        return 0;
    return GW_FRAME_BYTES + frame.body;
}
