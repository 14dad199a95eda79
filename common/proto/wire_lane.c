#include "common/proto/wire_lane.h"

#include "common/math/squares.h"
#include "common/proto/sparse.h"
#include "common/proto/wire_coders.h"

static void code_got(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->piece.slot);
}

static void code_piece(gw_codec *c, gw_msg *m)
{
    code_got(c, m);
    GW_CODE(c, m->piece.pieces);
    GW_CODE(c, m->piece.blocks);
    GW_CODE(c, m->piece.block);
    GW_CODE(c, m->piece.bytes);
    GW_CODE(c, m->piece.offset);
    gw_code_bool(c, &m->piece.published);
}

static void code_open(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->open.job);
    GW_CODE(c, m->open.view);
    GW_CODE(c, m->open.serial);
    GW_CODE(c, m->open.barriers);
    GW_CODE(c, m->open.rank);
    GW_CODE(c, m->open.incarnation);
}

/* The start of every transfer. */
static void code_step(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->transfer.tensor);
    GW_CODE(c, m->transfer.op);
    GW_CODE(c, m->transfer.step);
}

static void code_enter(gw_codec *c, gw_msg *m)
{
    code_step(c, m);
    gw_code_bool(c, &m->transfer.peek);
}

static void code_awaited(gw_codec *c, gw_msg *m)
{
    code_step(c, m);
    GW_CODE(c, m->transfer.barriers);
    GW_CODE(c, m->transfer.clock);
}

static void code_step_and_hyper(gw_codec *c, gw_msg *m)
{
    code_step(c, m);
    GW_CODE(c, m->transfer.clock);
    gw_code_hyper(c, &m->transfer.hyper);
}

static void code_entered(gw_codec *c, gw_msg *m)
{
    code_step_and_hyper(c, m);
    GW_CODE(c, m->transfer.detail); /* the engine's step */
}

static void code_push(gw_codec *c, gw_msg *m)
{
    code_step_and_hyper(c, m);
    GW_CODE(c, m->transfer.barriers);
    GW_CODE(c, m->transfer.weight);
    gw_code_bool(c, &m->transfer.empty);
    gw_code_bool(c, &m->transfer.has_rows);
    gw_code_bool(c, &m->transfer.joining);
    gw_code_bool(c, &m->transfer.staged);
    gw_code_bool(c, &m->transfer.unscanned);
    gw_code_bool(c, &m->transfer.out_of_step);
    gw_code_bool(c, &m->transfer.program_decides);
    gw_code_bool(c, &m->transfer.zero_copy);
    GW_CODE(c, m->transfer.target.address);
    gw_code_bytes(c, &m->transfer.data);
    GW_CODE(c, m->transfer.rows);
}

static void code_decide(gw_codec *c, gw_msg *m)
{
    code_step_and_hyper(c, m);
    gw_code_bool(c, &m->transfer.out_of_step);
    GW_CODE(c, m->transfer.decision);
    GW_CODE(c, m->transfer.weight);
    gw_code_require(c, m->transfer.decision <= GW_DECISION_APPLY_IF_REPLACED);
}

static void code_pull(gw_codec *c, gw_msg *m)
{
    code_step(c, m);
    GW_CODE(c, m->transfer.plane);
    gw_code_bool(c, &m->transfer.narrow);
    GW_CODE(c, m->transfer.clock);
    gw_code_bool(c, &m->transfer.joining);
    gw_code_bool(c, &m->transfer.whole_only);
    gw_code_require(c, m->transfer.plane <= GW_PLANE_MEAN);
}

static void code_rows(gw_codec *c, gw_msg *m)
{
    code_pull(c, m);
    GW_CODE(c, m->transfer.rows);
    gw_code_bytes(c, &m->transfer.data);
    gw_code_require(c, m->transfer.plane <= GW_ROWS_COUNT);
}

static void code_store(gw_codec *c, gw_msg *m)
{
    code_pull(c, m);
    GW_CODE(c, m->transfer.attempt);
    GW_CODE(c, m->transfer.lease);
    GW_CODE(c, m->transfer.detail);
    GW_CODE(c, m->transfer.phase);
    code_status(c, &m->transfer.status);
    gw_code_bool(c, &m->transfer.staged);
    gw_code_bool(c, &m->transfer.keeps_master);
    gw_code_require(c, m->transfer.phase <= GW_STORE_UNLOCK);
}

static void code_values(gw_codec *c, gw_msg *m)
{
    code_step(c, m);
    GW_CODE(c, m->transfer.chunk);
    GW_CODE(c, m->transfer.overflow);
}

static void code_data(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->transfer.slot);
}

static void code_grant(gw_codec *c, gw_msg *m)
{
    code_step(c, m);
    GW_CODE(c, m->transfer.chunk);
    GW_CODE(c, m->transfer.slot);
    GW_CODE(c, m->transfer.target.address);
    GW_CODE(c, m->transfer.target.key);
}

static void code_check(gw_codec *c, gw_msg *m)
{
    code_grant(c, m);
    GW_CODE(c, m->transfer.detail);
}

static void code_done(gw_codec *c, gw_msg *m)
{
    code_step(c, m);
    code_status(c, &m->transfer.status);
    GW_CODE(c, m->transfer.detail);
    GW_CODE(c, m->transfer.overflow);
    GW_CODE(c, m->transfer.row);
    gw_code_text(c, &m->transfer.text);
}

static void code_staged(gw_codec *c, gw_msg *m)
{
    code_done(c, m);
    gw_code_bool(c, &m->transfer.empty);
    gw_code_bytes(c, &m->transfer.data);
    gw_code_require(c, m->transfer.data.size == sizeof(gw_squares));
}

gw_body_coder *const gw_lane_coders[GW_MSG_LIMIT] = {
    [GW_MSG_OPEN] = code_open,       [GW_MSG_OPENED] = code_nothing,  [GW_MSG_PING] = code_nothing,
    [GW_MSG_PONG] = code_nothing,    [GW_MSG_IDLE] = code_barrier,    [GW_MSG_ENTER] = code_enter,
    [GW_MSG_ENTERED] = code_entered, [GW_MSG_PUSH] = code_push,       [GW_MSG_STORE] = code_store,
    [GW_MSG_GRANT] = code_grant,     [GW_MSG_DATA] = code_data,       [GW_MSG_CHECK] = code_check,
    [GW_MSG_KEEP] = code_data,       [GW_MSG_DONE] = code_done,       [GW_MSG_PULL] = code_pull,
    [GW_MSG_VALUES] = code_values,   [GW_MSG_AWAITED] = code_awaited, [GW_MSG_SKIP] = code_awaited,
    [GW_MSG_STAGED] = code_staged,   [GW_MSG_DECIDE] = code_decide,   [GW_MSG_HOLD] = code_nothing,
    [GW_MSG_RESUME] = code_push,     [GW_MSG_RESUMED] = code_nothing, [GW_MSG_FOLLOW] = code_open,
    [GW_MSG_HAVE] = code_view,       [GW_MSG_PIECE] = code_piece,     [GW_MSG_GOT] = code_got,
    [GW_MSG_PROBE] = code_outcome,   [GW_MSG_ROWS] = code_rows,
};
