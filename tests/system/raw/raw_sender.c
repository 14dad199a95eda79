/*
 * Opens rdma lanes to the server at GW_COORDINATOR and posts one hand-made SEND on each: its
 * arguments are the messages, in hexadecimal. Prints how each lane ended. Last, it connects with
 * a ticket that was never issued.
 */
#include <stdio.h>
#include <stdlib.h>

#include "common/transport/dial.h"
#include "common/transport/rdma/private.h"
#include "tests/unit/check.h"

static gw_loop loop;
static gw_address rdma_address;

static void on_closed(void *owner, const gw_error *why)
{
    (void)owner;
    printf("closed: %s\n", why->text);
    loop.stopping = true;
}

static void on_message(void *owner, const gw_msg *msg)
{
    (void)owner;
    CHECK_THAT(false, "the server answered with a message of type %u", msg->type);
}

static void on_ready(void *owner)
{
    (void)owner;
    CHECK_THAT(false, "the server gave a queue pair to a caller with no ticket");
}

static const gw_conn_events events = {.message = on_message, .closed = on_closed};

/* The request is unsignalled, so the transport never learns of it. */
static void on_dialled(void *owner, gw_conn *conn, const gw_error *why)
{
    CHECK_THAT(conn, "%s", why->text);
    gw_rdma_lane *lane = GW_OWNER(conn, gw_rdma_lane, base.conn);
    uint8_t *bytes = lane->buffers.base;
    struct ibv_sge piece = {(uintptr_t)bytes, 0, gw_key_of(lane->rail, &lane->buffers)->lkey};
    struct ibv_send_wr *bad, send = {.sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND};
    for (const char *hex = owner; hex[0] && hex[1]; hex += 2)
        bytes[piece.length++] = (uint8_t)strtoul((char[]){hex[0], hex[1], '\0'}, NULL, 16);
    rdma_address = conn->peer;
    gw_conn_adopt(conn, &events, NULL);
    CHECK(ibv_post_send(lane->qp, &send, &bad) == 0);
}

static void run_until_closed(void)
{
    loop.stopping = false;
    gw_loop_run(&loop);
}

int main(int argc, char **argv)
{
    static gw_settings settings;
    gw_logger log = {GW_LOG_INFO, "raw", GW_LOG_TEXT};
    gw_dial_request request = {.purpose = GW_PURPOSE_LANE,
                               .transport = GW_TRANSPORT_RDMA,
                               .timeout = 60 * GW_SECOND,
                               .done = on_dialled};
    gw_net_dialer dialer;
    gw_rdma *rdma = NULL;
    gw_error err;
    bool present;
    gw_settings_init(&settings);
    gw_net_dialer_init(&dialer, &loop, &settings);
    CHECK_THAT(!gw_settings_finish(&settings, &log, &err) && !gw_loop_init(&loop, &err) &&
                   !gw_address_parse(settings.net.coordinator, &request.address, &err) &&
                   !gw_rdma_open(&settings, &rdma, &present, &err) &&
                   !gw_rdma_iface_open(rdma, &loop, &dialer.iface, &err),
               "%s", err.text);
    for (int i = 1; i < argc; i++) {
        request.owner = argv[i];
        CHECK(dialer.dialer.dial(&dialer.dialer, &request));
        run_until_closed();
    }

    char address[GW_ADDRESS_BYTES];
    gw_conn *conn = NULL;
    gw_address_format(&rdma_address, address);
    gw_rdma_path way;
    CHECK_THAT(!gw_rdma_find_path(dialer.iface, address, &way, &err) &&
                   !gw_rdma_connect(dialer.iface, &way, (uint8_t[GW_NONCE_BYTES]){0}, on_ready,
                                    &conn, &err),
               "%s", err.text);
    gw_conn_adopt(conn, &events, NULL);
    run_until_closed();

    gw_loop_drain(&loop);
    gw_rdma_iface_close(dialer.iface);
    gw_loop_destroy(&loop);
    gw_rdma_close(rdma);
    return 0;
}
