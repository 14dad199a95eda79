#include "common/proto/wire.h"

#include <string.h>

#include "common/base/list.h"
#include "common/math/squares.h"
#include "common/proto/placement.h"
#include "common/proto/sparse.h"

_Static_assert(sizeof(gw_frame) == GW_FRAME_BYTES, "the header is copied as it is");

static void code_status(gw_codec *c, uint32_t *status)
{
    GW_CODE(c, *status);
    gw_code_require(c, *status < GW_STATUS_COUNT);
}

void gw_code_spec(gw_codec *c, gw_spec *spec)
{
    gw_code_text(c, &spec->name);
    GW_CODE(c, spec->dtype);
    GW_CODE(c, spec->ndim);
    gw_code_require(c, spec->ndim <= GW_MAX_DIMS);
    for (uint32_t i = 0; i < spec->ndim && !c->failed; i++)
        GW_CODE(c, spec->shape[i]);
    gw_code_bool(c, &spec->sparse);
    gw_code_bool(c, &spec->stored);
    gw_code_options(c, &spec->options);
}

void gw_code_snapshot_entry(gw_codec *c, gw_snapshot_entry *entry)
{
    GW_CODE(c, entry->tensor);
    gw_code_bool(c, &entry->whole);
    gw_code_bool(c, &entry->half_written);
    GW_CODE(c, entry->step);
    GW_CODE(c, entry->closed);
    GW_CODE(c, entry->barriers);
    gw_code_hyper(c, &entry->hyper);
    GW_CODE(c, entry->hyper_step);
}

static void code_nothing(gw_codec *c, gw_msg *m)
{
    (void)c;
    (void)m;
}

/* A HELLO of another protocol may go on in any way, and is still answered with the reason. */
static void code_hello(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->hello.magic);
    GW_CODE(c, m->hello.protocol);
    gw_code_require(c, m->hello.magic == GW_MAGIC);
    if (!c->out && m->hello.protocol != GW_PROTOCOL) {
        c->left = 0;
        return;
    }
    GW_CODE(c, m->hello.purpose);
    GW_CODE(c, m->hello.engine);
    gw_code_bool(c, &m->hello.rdma);
    gw_code_bool(c, &m->hello.shm);
    gw_code_bool(c, &m->hello.tls);
    GW_CODE(c, m->hello.site.rank);
    GW_CODE(c, m->hello.site.serial);
    GW_CODE(c, m->hello.nonce);
    if (m->hello.purpose == GW_PURPOSE_STREAM)
        GW_CODE(c, m->hello.lane);
}

static void code_proof(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->proof);
}

static void code_welcome(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->welcome.proof);
    gw_code_bool(c, &m->welcome.exposed);
    gw_code_text(c, &m->welcome.rdma_address);
    GW_CODE(c, m->welcome.ticket);
    gw_code_text(c, &m->welcome.why_not);
    gw_code_bool(c, &m->welcome.rdma_only);
    gw_code_bool(c, &m->welcome.unusable);
    GW_CODE(c, m->welcome.shm);
    gw_code_bool(c, &m->welcome.shm_only);
}

static void code_outcome(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->outcome.id);
    code_status(c, &m->outcome.status);
    gw_code_text(c, &m->outcome.text);
}

static void code_transport(gw_codec *c, gw_msg *m)
{
    code_status(c, &m->transport.status);
    gw_code_data_path(c, &m->transport.path);
}

static void code_devices(gw_codec *c, gw_msg *m)
{
    gw_code_bytes(c, &m->devices);
}

static void code_halt(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->halt.view);
    gw_code_bool(c, &m->halt.signalled);
    gw_code_bool(c, &m->halt.mid_iteration);
    code_status(c, &m->halt.status);
    gw_code_text(c, &m->halt.text);
}

static void code_join(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->join.job);
    GW_CODE(c, m->join.process);
    GW_CODE(c, m->join.received);
    GW_CODE(c, m->join.patience);
    GW_CODE(c, m->join.role);
    GW_CODE(c, m->join.rank);
    GW_CODE(c, m->join.incarnation);
    GW_CODE(c, m->join.pid);
    GW_CODE(c, m->join.engines);
    gw_code_text(c, &m->join.host);
    gw_code_text(c, &m->join.address);
    gw_code_text(c, &m->join.settings);
    gw_code_require(c, m->join.role <= GW_ROLE_SERVER);
}

static void code_heartbeat(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->heartbeat.received);
    GW_CODE(c, m->heartbeat.stamp);
}

static void code_report(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->report.engine);
    GW_CODE(c, m->report.updates);
    GW_CODE(c, m->report.top_step);
    GW_CODE(c, m->report.late_pushes);
    GW_CODE(c, m->report.bytes_in);
    GW_CODE(c, m->report.bytes_out);
    GW_CODE(c, m->report.model_bytes);
    GW_CODE(c, m->report.held_bytes);
    GW_CODE(c, m->report.regions);
    GW_CODE(c, m->report.bytes_copied);
    GW_CODE(c, m->report.chunks_saved);
    GW_CODE(c, m->report.time);
    GW_CODE(c, m->report.stuck_tensor);
    GW_CODE(c, m->report.stuck_step);
    GW_CODE(c, m->report.stuck_for);
    GW_CODE(c, m->report.stuck_on.count);
    GW_CODE(c, m->report.stuck_on.first);
    GW_CODE(c, m->report.stuck_reader);
    GW_CODE(c, m->report.staleness);
    GW_CODE(c, m->report.resident_bytes);
    gw_code_bytes(c, &m->report.delays);
    gw_code_bytes(c, &m->report.steps);
    gw_code_bytes(c, &m->report.tables);
    gw_code_require(c, m->report.tables.size % sizeof(gw_table_size) == 0);
}

static void code_view(gw_codec *c, gw_msg *m)
{
    gw_code_bytes(c, &m->view);
}

static void code_declaration(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->declaration.id);
    GW_CODE(c, m->declaration.tensor);
    code_status(c, &m->declaration.status);
    GW_CODE(c, m->declaration.step);
    GW_CODE(c, m->declaration.first_step);
    gw_code_bool(c, &m->declaration.saving);
    gw_code_bool(c, &m->declaration.adopts);
    gw_code_bool(c, &m->declaration.after_halt);
    GW_CODE(c, m->declaration.kind);
    GW_CODE(c, m->declaration.lease);
    gw_code_text(c, &m->declaration.restored_as);
    gw_code_spec(c, &m->declaration.spec);
    gw_code_hyper(c, &m->declaration.hyper);
    gw_code_text(c, &m->declaration.text);
    gw_code_require(c, m->declaration.tensor < GW_MAX_TENSORS);
}

static void code_first(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->first.tensor);
    GW_CODE(c, m->first.kind);
    GW_CODE(c, m->first.attempt);
    gw_code_require(c, m->first.kind <= GW_FIRST_READ);
}

static void code_barrier(gw_codec *c, gw_msg *m)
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

static void code_round(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->round.number);
    GW_CODE(c, m->round.weight);
    code_status(c, &m->round.status);
    gw_code_text(c, &m->round.text);
    gw_code_bytes(c, &m->round.list);
}

static void code_save(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->save.id);
    GW_CODE(c, m->save.step);
    GW_CODE(c, m->save.bytes);
    GW_CODE(c, m->save.checksum);
    GW_CODE(c, m->save.engine);
    GW_CODE(c, m->save.reason);
    code_status(c, &m->save.status);
    gw_code_text(c, &m->save.text);
    gw_code_bytes(c, &m->save.list);
    gw_code_require(c, m->save.reason <= GW_SAVE_TRIAL);
}

static void code_iteration(gw_codec *c, gw_msg *m)
{
    gw_iteration_end *end = &m->iteration;
    GW_CODE(c, end->pause);
    GW_CODE(c, end->due);
    GW_CODE(c, end->repeats);
    GW_CODE(c, end->wish);
    gw_code_bool(c, &end->certain);
    gw_code_bool(c, &end->in_step);
    gw_code_bool(c, &end->exhaustive);
    gw_code_bytes(c, &end->steps);
    gw_code_require(c, end->wish <= GW_PAUSE_AT_ANY &&
                           end->steps.size % sizeof(gw_iteration_step) == 0);
}

static void code_move(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->move.epoch);
    GW_CODE(c, m->move.owner);
    GW_CODE(c, m->move.follower);
    gw_code_text(c, &m->move.text);
    gw_code_require(c, m->move.owner < GW_PARTITIONS);
}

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
    gw_code_bool(c, &m->transfer.by_hand);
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

static void (*const coders[GW_MSG_LIMIT])(gw_codec *, gw_msg *) = {
    [GW_MSG_HELLO] = code_hello,
    [GW_MSG_CHALLENGE] = code_proof,
    [GW_MSG_PROOF] = code_proof,
    [GW_MSG_WELCOME] = code_welcome,
    [GW_MSG_END] = code_outcome,
    [GW_MSG_USE_TLS] = code_nothing,

    [GW_MSG_JOIN] = code_join,
    [GW_MSG_ADMIT] = code_join,
    [GW_MSG_HEARTBEAT] = code_heartbeat,
    [GW_MSG_REPORT] = code_report,
    [GW_MSG_BYE] = code_nothing,
    [GW_MSG_STATUS] = code_outcome,
    [GW_MSG_NOTICE] = code_outcome,
    [GW_MSG_STANDBYS] = code_join,
    [GW_MSG_ELSEWHERE] = code_join,
    [GW_MSG_DRAIN] = code_outcome,

    [GW_MSG_VIEW] = code_view,
    [GW_MSG_LEAVE] = code_outcome,
    [GW_MSG_HALT] = code_halt,
    [GW_MSG_TRANSPORT] = code_transport,
    [GW_MSG_DEVICES] = code_devices,
    [GW_MSG_DECLARE] = code_declaration,
    [GW_MSG_DECLARED] = code_declaration,
    [GW_MSG_BY_NAME] = code_declaration,
    [GW_MSG_FOUND] = code_declaration,
    [GW_MSG_CREATE] = code_declaration,
    [GW_MSG_CREATED] = code_outcome,
    [GW_MSG_DROP] = code_first,
    [GW_MSG_ASK_FIRST] = code_first,
    [GW_MSG_VERDICT] = code_first,
    [GW_MSG_SUPPLIED] = code_first,
    [GW_MSG_BARRIER] = code_barrier,
    [GW_MSG_RELEASE] = code_barrier,
    [GW_MSG_UPLOAD] = code_round,
    [GW_MSG_UPLOADED] = code_round,
    [GW_MSG_ROUND] = code_round,
    [GW_MSG_APPLIED] = code_round,
    [GW_MSG_ATTACH] = code_save,
    [GW_MSG_SAVE] = code_save,
    [GW_MSG_SAVING] = code_save,
    [GW_MSG_SAVED] = code_outcome,
    [GW_MSG_FREEZE] = code_save,
    [GW_MSG_FROZEN] = code_save,
    [GW_MSG_SNAPSHOT] = code_save,
    [GW_MSG_HELD] = code_save,
    [GW_MSG_WRITE] = code_save,
    [GW_MSG_WRITTEN] = code_save,
    [GW_MSG_THAW] = code_save,
    [GW_MSG_SETTLE] = code_save,
    [GW_MSG_SETTLED] = code_save,
    [GW_MSG_ITERATION] = code_iteration,
    [GW_MSG_PROCEED] = code_iteration,
    [GW_MSG_UNSAVED] = code_save,
    [GW_MSG_FLUSHED] = code_save,
    [GW_MSG_LAUNCHER] = code_outcome,
    [GW_MSG_AMEND] = code_declaration,
    [GW_MSG_SYNCED] = code_move,
    [GW_MSG_NO_ROOM] = code_move,

    [GW_MSG_OPEN] = code_open,
    [GW_MSG_OPENED] = code_nothing,
    [GW_MSG_PING] = code_nothing,
    [GW_MSG_PONG] = code_nothing,
    [GW_MSG_IDLE] = code_barrier,
    [GW_MSG_ENTER] = code_enter,
    [GW_MSG_ENTERED] = code_entered,
    [GW_MSG_PUSH] = code_push,
    [GW_MSG_STORE] = code_store,
    [GW_MSG_GRANT] = code_grant,
    [GW_MSG_DATA] = code_data,
    [GW_MSG_CHECK] = code_check,
    [GW_MSG_KEEP] = code_data,
    [GW_MSG_DONE] = code_done,
    [GW_MSG_PULL] = code_pull,
    [GW_MSG_VALUES] = code_values,
    [GW_MSG_AWAITED] = code_awaited,
    [GW_MSG_SKIP] = code_awaited,
    [GW_MSG_STAGED] = code_staged,
    [GW_MSG_DECIDE] = code_decide,
    [GW_MSG_HOLD] = code_nothing,
    [GW_MSG_RESUME] = code_push,
    [GW_MSG_RESUMED] = code_nothing,
    [GW_MSG_FOLLOW] = code_open,
    [GW_MSG_HAVE] = code_view,
    [GW_MSG_PIECE] = code_piece,
    [GW_MSG_GOT] = code_got,
    [GW_MSG_PROBE] = code_outcome,
    [GW_MSG_ROWS] = code_rows,
};

void gw_frame_write(gw_buf *out, const gw_msg *msg)
{
    gw_frame frame = {.type = (uint16_t)msg->type, .payload = msg->payload};
    gw_codec codec = gw_writer(out);
    size_t start = out->size;
    GW_CODE(&codec, frame);
    coders[msg->type](&codec, (gw_msg *)msg); /* a writer changes nothing */
    if (out->failed)
        return;
    frame.body = (uint32_t)(out->size - start - GW_FRAME_BYTES);
    memcpy(out->data + start, &frame, sizeof frame);
}

gw_status gw_frame_header(const void *data, uint32_t max_body, gw_frame *frame, gw_error *err)
{
    memcpy(frame, data, sizeof *frame);
    if (frame->type >= GW_MSG_LIMIT || !coders[frame->type])
        return gw_fail(err, GW_ERR_TRANSPORT, "malformed frame: type %u is not gradwire's",
                       frame->type);
    bool carries =
        frame->type == GW_MSG_DATA || frame->type == GW_MSG_VALUES || frame->type == GW_MSG_PIECE;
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
    coders[frame->type](&codec, msg);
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
