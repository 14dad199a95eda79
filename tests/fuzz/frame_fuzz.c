/* A frame, and what its body carries: whatever decodes must encode to the same bytes. */
#include "common/proto/view.h"
#include "common/proto/wire.h"
#include "tests/fuzz/fuzz.h"

static gw_error err;

static void check_same_bytes(const gw_msg *msg, const uint8_t *data, size_t size)
{
    gw_frame read, written;
    gw_buf out = {0};
    gw_frame_write(&out, msg);
    CHECK(!out.failed && out.size == size);
    memcpy(&read, data, sizeof read);
    memcpy(&written, out.data, sizeof written);
    CHECK(read.type == written.type && read.body == written.body);
    CHECK(read.payload == written.payload && read.payload <= GW_MAX_PAYLOAD);
    CHECK(memcmp(data + GW_FRAME_BYTES, out.data + GW_FRAME_BYTES, read.body) == 0);
    gw_buf_free(&out);
}

static void read_view(gw_bytes bytes)
{
    gw_view view = {0};
    if (gw_view_read(bytes, &view, &err) != GW_OK)
        return;
    gw_buf out = {0};
    gw_view_write(&view, &out);
    CHECK_THAT(gw_view_read(gw_buf_bytes(&out), &view, &err) == GW_OK, "%s", err.text);
    gw_buf_free(&out);
    gw_view_free(&view);
}

static void read_snapshot(gw_bytes list)
{
    gw_snapshot_entry entry;
    for (gw_codec codec = gw_reader(list); gw_codec_more(&codec);)
        gw_code_snapshot_entry(&codec, &entry);
}

/* A spec from the wire has not been through the settings parser. */
static void read_spec(const gw_spec *spec)
{
    char text[2 * GW_OPTIONS_TEXT];
    if (gw_spec_check(spec, &err) == GW_OK)
        gw_spec_describe(spec, text, sizeof text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    gw_msg msg;
    size_t used = gw_frame_read((gw_bytes){data, (uint32_t)size}, &msg, &err);
    CHECK(used <= size);
    /* The rest of another protocol's HELLO is not read. */
    if (used == 0 || (msg.type == GW_MSG_HELLO && msg.hello.protocol != GW_PROTOCOL))
        return 0;
    check_same_bytes(&msg, data, used);
    if (msg.type == GW_MSG_VIEW)
        read_view(msg.view);
    else if (msg.type == GW_MSG_SNAPSHOT)
        read_snapshot(msg.save.list);
    else if (msg.type == GW_MSG_DECLARE || msg.type == GW_MSG_BY_NAME)
        read_spec(&msg.declaration.spec);
    return 0;
}
