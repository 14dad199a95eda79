#include "common/proto/wire_lane.h"

#include "common/math/squares.h"
#include "common/proto/sparse.h"
#include "common/proto/wire_coders.h"

static void code_got(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->fragment.receipt);
}

static void code_fragment(gw_codec *c, gw_msg *m)
{
    code_got(c, m);
    GW_CODE(c, m->fragment.fragments);
    GW_CODE(c, m->fragment.blocks);
    GW_CODE(c, m->fragment.block);
    GW_CODE(c, m->fragment.bytes);
    GW_CODE(c, m->fragment.offset);
    gw_code_bool(c, &m->fragment.published);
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

static void code_head(gw_codec *c, gw_request_head *head)
{
    GW_CODE(c, head->tensor);
    GW_CODE(c, head->op);
}

static void code_enter(gw_codec *c, gw_msg *m)
{
    gw_enter_body *enter = &m->enter;
    code_head(c, &enter->head);
    GW_CODE(c, enter->step);
    gw_code_bool(c, &enter->peek);
}

static void code_entered(gw_codec *c, gw_msg *m)
{
    gw_entered_body *entered = &m->entered;
    code_head(c, &entered->head);
    GW_CODE(c, entered->step);
    GW_CODE(c, entered->clock);
    gw_code_hyper(c, &entered->hyper);
    GW_CODE(c, entered->shard_step);
}

static void code_push(gw_codec *c, gw_msg *m)
{
    gw_push_body *push = &m->push;
    code_head(c, &push->head);
    GW_CODE(c, push->step);
    GW_CODE(c, push->clock);
    gw_code_hyper(c, &push->hyper);
    GW_CODE(c, push->barriers);
    GW_CODE(c, push->weight);
    gw_code_bool(c, &push->empty);
    gw_code_bool(c, &push->has_rows);
    gw_code_bool(c, &push->joining);
    gw_code_bool(c, &push->staged);
    gw_code_bool(c, &push->unscanned);
    gw_code_bool(c, &push->out_of_step);
    gw_code_bool(c, &push->program_decides);
    gw_code_bool(c, &push->zero_copy);
    GW_CODE(c, push->zero_copy_at);
    gw_code_bytes(c, &push->data);
    GW_CODE(c, push->rows);
}

static void code_staged(gw_codec *c, gw_msg *m)
{
    gw_staged_body *staged = &m->staged;
    code_head(c, &staged->head);
    code_status(c, &staged->status);
    gw_code_bool(c, &staged->no_gradient);
    gw_code_bytes(c, &staged->squares);
    gw_code_require(c, staged->squares.size == sizeof(gw_squares));
}

static void code_decide(gw_codec *c, gw_msg *m)
{
    gw_decide_body *decide = &m->decide;
    code_head(c, &decide->head);
    GW_CODE(c, decide->step);
    gw_code_hyper(c, &decide->hyper);
    gw_code_bool(c, &decide->out_of_step);
    GW_CODE(c, decide->decision);
    GW_CODE(c, decide->scale);
    gw_code_require(c, decide->decision <= GW_DECISION_APPLY_IF_REPLACED);
}

static void code_pull(gw_codec *c, gw_msg *m)
{
    gw_pull_body *pull = &m->pull;
    code_head(c, &pull->head);
    GW_CODE(c, pull->step);
    GW_CODE(c, pull->plane);
    gw_code_bool(c, &pull->narrow);
    GW_CODE(c, pull->clock);
    gw_code_bool(c, &pull->joining);
    gw_code_bool(c, &pull->whole_only);
    gw_code_require(c, pull->plane <= GW_PLANE_MEAN);
}

static void code_rows(gw_codec *c, gw_msg *m)
{
    gw_rows_body *rows = &m->rows;
    code_head(c, &rows->head);
    GW_CODE(c, rows->step);
    GW_CODE(c, rows->verb);
    GW_CODE(c, rows->clock);
    gw_code_bool(c, &rows->joining);
    GW_CODE(c, rows->rows);
    gw_code_bytes(c, &rows->data);
    gw_code_require(c, rows->verb <= GW_ROWS_COUNT);
}

static void code_store(gw_codec *c, gw_msg *m)
{
    gw_store_body *store = &m->store;
    code_head(c, &store->head);
    GW_CODE(c, store->step);
    GW_CODE(c, store->plane);
    GW_CODE(c, store->attempt);
    GW_CODE(c, store->lease);
    if (store->plane == GW_PLANE_MEAN)
        GW_CODE(c, store->replacement);
    else
        GW_CODE(c, store->updates);
    GW_CODE(c, store->phase);
    code_status(c, &store->outcome);
    gw_code_bool(c, &store->staged);
    gw_code_bool(c, &store->keeps_master);
    gw_code_require(c, store->plane <= GW_PLANE_MEAN && store->phase <= GW_STORE_UNLOCK);
}

static void code_grant(gw_codec *c, gw_msg *m)
{
    gw_grant_body *grant = &m->grant;
    code_head(c, &grant->head);
    GW_CODE(c, grant->chunk);
    GW_CODE(c, grant->buffer);
    GW_CODE(c, grant->target.address);
    GW_CODE(c, grant->target.key);
}

static void code_check(gw_codec *c, gw_msg *m)
{
    code_grant(c, m);
    GW_CODE(c, m->grant.checksum);
}

static void code_data(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->data.buffer);
}

static void code_values(gw_codec *c, gw_msg *m)
{
    gw_values_body *values = &m->values;
    code_head(c, &values->head);
    GW_CODE(c, values->step);
    GW_CODE(c, values->chunk);
    GW_CODE(c, values->overflow);
}

static void code_done(gw_codec *c, gw_msg *m)
{
    gw_done_body *done = &m->done;
    code_head(c, &done->head);
    GW_CODE(c, done->step);
    code_status(c, &done->status);
    if (done->status == GW_OK)
        GW_CODE(c, done->count);
    else if (done->status == GW_ERR_NONFINITE)
        GW_CODE(c, done->nonfinite_at);
    else
        GW_CODE(c, done->missed);
    GW_CODE(c, done->overflow);
    GW_CODE(c, done->overflow_row);
    gw_code_text(c, &done->text);
}

static void code_awaited(gw_codec *c, gw_msg *m)
{
    gw_awaited_body *awaited = &m->awaited;
    code_head(c, &awaited->head);
    GW_CODE(c, awaited->step);
    GW_CODE(c, awaited->barriers);
    GW_CODE(c, awaited->clock);
}

static void code_skip(gw_codec *c, gw_msg *m)
{
    gw_skip_body *skip = &m->skip;
    code_head(c, &skip->head);
    GW_CODE(c, skip->step);
    GW_CODE(c, skip->clock);
}

gw_body_coder *const gw_lane_coders[GW_MSG_LIMIT] = {
    [GW_MSG_OPEN] = code_open,       [GW_MSG_OPENED] = code_nothing,
    [GW_MSG_PING] = code_nothing,    [GW_MSG_PONG] = code_nothing,
    [GW_MSG_IDLE] = code_barrier,    [GW_MSG_ENTER] = code_enter,
    [GW_MSG_ENTERED] = code_entered, [GW_MSG_PUSH] = code_push,
    [GW_MSG_STORE] = code_store,     [GW_MSG_GRANT] = code_grant,
    [GW_MSG_DATA] = code_data,       [GW_MSG_CHECK] = code_check,
    [GW_MSG_KEEP] = code_data,       [GW_MSG_DONE] = code_done,
    [GW_MSG_PULL] = code_pull,       [GW_MSG_VALUES] = code_values,
    [GW_MSG_AWAITED] = code_awaited, [GW_MSG_SKIP] = code_skip,
    [GW_MSG_STAGED] = code_staged,   [GW_MSG_DECIDE] = code_decide,
    [GW_MSG_HOLD] = code_nothing,    [GW_MSG_RESUME] = code_push,
    [GW_MSG_RESUMED] = code_nothing, [GW_MSG_FOLLOW] = code_open,
    [GW_MSG_HAVE] = code_view,       [GW_MSG_FRAGMENT] = code_fragment,
    [GW_MSG_GOT] = code_got,         [GW_MSG_PROBE] = code_outcome,
    [GW_MSG_ROWS] = code_rows,
};
