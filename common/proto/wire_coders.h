/* What wire.c and the wire_*.c files share. Each of those has the coders of one group of messages.
 */
#ifndef GW_COMMON_PROTO_WIRE_CODERS_H
#define GW_COMMON_PROTO_WIRE_CODERS_H

#include "common/proto/wire.h"

/* Writes or reads the body of a message, as the codec says. */
typedef void gw_body_coder(gw_codec *codec, gw_msg *msg);

/* Each is indexed by gw_msg_type, and has NULL for a type that is not in its group. */
extern gw_body_coder *const gw_handshake_coders[GW_MSG_LIMIT];
extern gw_body_coder *const gw_control_coders[GW_MSG_LIMIT];
extern gw_body_coder *const gw_lane_coders[GW_MSG_LIMIT];

/* ---- Coders that several groups use ---- */

static inline void code_status(gw_codec *c, uint32_t *status)
{
    GW_CODE(c, *status);
    gw_code_require(c, *status < GW_STATUS_COUNT);
}

static inline void code_nothing(gw_codec *c, gw_msg *m)
{
    (void)c;
    (void)m;
}

static inline void code_outcome(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->outcome.id);
    code_status(c, &m->outcome.status);
    gw_code_text(c, &m->outcome.text);
}

static inline void code_view(gw_codec *c, gw_msg *m)
{
    gw_code_bytes(c, &m->view);
}

static inline void code_barrier(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->barrier.count);
    GW_CODE(c, m->barrier.digest);
    GW_CODE(c, m->barrier.steps);
    GW_CODE(c, m->barrier.passed_by);
    gw_code_bool(c, &m->barrier.alone);
    GW_CODE(c, m->barrier.reduction);
    code_status(c, &m->barrier.status);
    gw_code_bytes(c, &m->barrier.numbers);
    gw_code_text(c, &m->barrier.text);
    gw_code_require(c, m->barrier.reduction <= GW_REDUCE_MAX &&
                           m->barrier.numbers.size % sizeof(double) == 0 &&
                           m->barrier.numbers.size <= GW_MAX_REDUCED * sizeof(double));
}

#endif
