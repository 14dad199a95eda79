#include "common/proto/wire_control.h"

#include "common/proto/placement.h"
#include "common/proto/wire_coders.h"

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
    GW_CODE(c, entry->step);
    GW_CODE(c, entry->closed);
    GW_CODE(c, entry->barriers);
    gw_code_hyper(c, &entry->hyper);
    GW_CODE(c, entry->hyper_step);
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

static void code_want(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->initial.tensor);
    GW_CODE(c, m->initial.want);
    GW_CODE(c, m->initial.attempt);
    gw_code_require(c, m->initial.want <= GW_WANT_TO_READ);
}

static void code_verdict(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->initial.tensor);
    GW_CODE(c, m->initial.verdict);
    GW_CODE(c, m->initial.attempt);
    gw_code_require(c, m->initial.verdict <= GW_VERDICT_NONE);
}

static void code_writing(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->writing.id);
    GW_CODE(c, m->writing.tensor);
    GW_CODE(c, m->writing.plane);
    GW_CODE(c, m->writing.stage);
    gw_code_bool(c, &m->writing.after_halt);
    gw_code_require(c,
                    m->writing.plane <= GW_PLANE_UPDATES && m->writing.stage <= GW_WRITING_FAILED);
}

static void code_drop(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->drop.tensor);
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

gw_body_coder *const gw_control_coders[GW_MSG_LIMIT] = {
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
    [GW_MSG_DROP] = code_drop,
    [GW_MSG_WRITING] = code_writing,
    [GW_MSG_ASK_INITIAL] = code_want,
    [GW_MSG_VERDICT] = code_verdict,
    [GW_MSG_SUPPLIED] = code_want,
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
};
