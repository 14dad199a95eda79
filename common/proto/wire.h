/* Every message, and its encoding. docs/protocol.md says when each is sent. */
#ifndef GW_COMMON_PROTO_WIRE_H
#define GW_COMMON_PROTO_WIRE_H

#include "common/proto/wire_control.h"
#include "common/proto/wire_handshake.h"
#include "common/proto/wire_lane.h"

/* A decoded message. Its type says which member of the union is in use. */
typedef struct gw_msg {
    uint32_t type;    /* gw_msg_type */
    uint32_t payload; /* bytes that travel beside a DATA, VALUES or FRAGMENT */
    union {
        gw_hello hello;
        uint8_t proof[GW_PROOF_BYTES]; /* CHALLENGE and PROOF */
        gw_welcome welcome;
        gw_outcome outcome;
        gw_join join;
        gw_transport_body transport;
        gw_bytes devices; /* a list of gw_data_path */
        gw_heartbeat heartbeat;
        gw_report report;
        gw_bytes view; /* view.h; in HAVE, a list of gw_version_head */
        gw_declaration declaration;
        gw_initial_body initial;
        gw_drop_body drop;
        gw_writing writing;
        gw_barrier_body barrier;
        gw_round_body round;
        gw_save save;
        gw_iteration_end iteration;
        gw_halt halt;
        gw_move move;
        gw_fragment fragment;
        gw_open open;
        gw_request_head head; /* reads the start of any body from here to `skip` */
        gw_enter_body enter;
        gw_entered_body entered;
        gw_push_body push;
        gw_staged_body staged;
        gw_decide_body decide;
        gw_pull_body pull;
        gw_rows_body rows;
        gw_store_body store;
        gw_grant_body grant;
        gw_values_body values;
        gw_done_body done;
        gw_awaited_body awaited;
        gw_skip_body skip;
        gw_data_body data;
    };
} gw_msg;

/* ---- Frames: a header, the body, then any payload that is in the stream ---- */

typedef enum {
    GW_CARRIED_INLINE,  /* follows the body */
    GW_CARRIED_WRITTEN, /* is already in the granted receive buffer */
    GW_CARRIED_OFFERED, /* a gw_remote follows the body; read it, then release it */
} gw_carriage;

typedef struct gw_frame {
    uint16_t type, carriage;
    uint32_t body, payload;
} gw_frame;

enum { GW_FRAME_BYTES = 12 };

/* Appends the header and body, as GW_CARRIED_INLINE. */
void gw_frame_write(gw_buf *out, const gw_msg *msg);

/* Reads GW_FRAME_BYTES, and checks the type and both lengths. */
gw_status gw_frame_header(const void *data, uint32_t max_body, gw_frame *frame, gw_error *err);

/* Reads frame->body bytes. Text and bytes in the message point into them. */
gw_status gw_frame_body(const gw_frame *frame, const void *data, gw_msg *msg, gw_error *err);

/* Reads a header and its body from the start of `bytes`. Returns their length, or 0 if invalid. */
size_t gw_frame_read(gw_bytes bytes, gw_msg *msg, gw_error *err);

static inline gw_msg gw_outcome_msg(gw_msg_type type, gw_status status, const char *text)
{
    return (gw_msg){.type = type, .outcome = {.status = status, .text = text}};
}

#endif
