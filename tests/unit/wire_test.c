/* The bodies of requests on a lane: their bytes, and the fields that share a place in them. */
#include "common/proto/wire.h"

#include "tests/unit/check.h"

static gw_buf frame;

static bool reads(gw_msg *msg)
{
    gw_error err;
    return gw_frame_read(gw_buf_bytes(&frame), msg, &err) == frame.size;
}

static gw_msg round_trip(gw_msg sent)
{
    gw_msg received;
    frame.size = 0;
    gw_frame_write(&frame, &sent);
    CHECK(reads(&received));
    return received;
}

static gw_done_body done_with(gw_status status)
{
    gw_done_body done = {.status = status, .count = 1, .nonfinite_at = 2, .missed = 3};
    return round_trip((gw_msg){.type = GW_MSG_DONE, .done = done}).done;
}

static void a_done_carries_the_number_that_its_status_selects(void)
{
    gw_done_body done = done_with(GW_OK);
    CHECK(done.count == 1 && !done.nonfinite_at && !done.missed);
    done = done_with(GW_ERR_NONFINITE);
    CHECK(!done.count && done.nonfinite_at == 2 && !done.missed);
    done = done_with(GW_ERR_LATE);
    CHECK(!done.count && !done.nonfinite_at && done.missed == 3);
}

static gw_store_body store_of(uint32_t plane)
{
    gw_store_body store = {.plane = plane, .updates = 1, .replacement = 2};
    return round_trip((gw_msg){.type = GW_MSG_STORE, .store = store}).store;
}

static void a_store_carries_the_number_that_its_plane_selects(void)
{
    gw_store_body store = store_of(GW_PLANE_UPDATES);
    CHECK(store.updates == 1 && !store.replacement);
    store = store_of(GW_PLANE_MEAN);
    CHECK(!store.updates && store.replacement == 2);
}

static void a_message_carries_only_its_own_fields(void)
{
    enum { HEAD = 12, STEP = 8, CLOCK = 8 };
    gw_skip_body skip = {.head.tensor = 7, .step = 8, .clock = 9};
    gw_msg msg = round_trip((gw_msg){.type = GW_MSG_SKIP, .skip = skip});
    CHECK(msg.head.tensor == 7 && msg.skip.step == 8 && msg.skip.clock == 9);
    CHECK(frame.size == GW_FRAME_BYTES + HEAD + STEP + CLOCK);
}

static void a_pull_is_numbered_between_its_request_and_the_next(void)
{
    uint64_t request = (uint64_t)21 * GW_OP_STRIDE, pull = gw_pull_op(request);
    CHECK(pull > request && pull < request + GW_OP_STRIDE);
    CHECK(gw_is_pull_op(pull) && !gw_is_pull_op(request));
    CHECK(gw_request_op(pull) == request && gw_request_op(request) == request);
}

int main(void)
{
    a_done_carries_the_number_that_its_status_selects();
    a_store_carries_the_number_that_its_plane_selects();
    a_message_carries_only_its_own_fields();
    a_pull_is_numbered_between_its_request_and_the_next();
    gw_buf_free(&frame);
    return 0;
}
