#include "server/coordinator/log/member_records.h"

#include "common/proto/channel.h"
#include "common/proto/view.h"
#include "server/coordinator/control/modules.h"
#include "server/coordinator/log/job_records.h"
#include "server/coordinator/log/record_fields.h"
#include "server/coordinator/snapshot/attachments.h"
#include "server/coordinator/snapshot/iterations.h"

static void code_member(gw_fields *outer, uint8_t number, gw_member *m)
{
    gw_fields f = gw_field_open(outer, number);
    GW_FIELD_ENUM(&f, 1, m->presence, GW_STORED_PRESENCES);
    GW_FIELD(&f, 2, m->incarnation);
    GW_FIELD(&f, 3, m->pid);
    GW_FIELD(&f, 4, m->process);
    GW_FIELD(&f, 5, m->channel.received);
    GW_FIELD(&f, 6, m->initial);
    GW_FIELD(&f, 7, m->stopping);
    GW_FIELD(&f, 8, m->end_acked);
    GW_FIELD_ARRAY(&f, 9, m->host);
    /* 10 and 11 are taken: format 1 has the transport and the devices there, as text. */
    gw_field_owned(&f, 12, &m->eviction);
    gw_field_owned(&f, 13, &m->declare_error);
    GW_FIELD(&f, 14, m->survivor);
    gw_field_buf(&f, 15, &m->transport, GW_MAX_CONTROL_BODY);
    gw_field_buf(&f, 16, &m->devices, GW_MAX_CONTROL_BODY);
    gw_field_close(outer, &f);
}

/* What a trainer brought to the barrier in which it waits. */
static void code_arrival(gw_coordinator *c, gw_fields *outer, uint8_t number, gw_member *m)
{
    gw_fields f = gw_field_open(outer, number);
    GW_FIELD(&f, 1, c->barriers.ranks[m->index].digest);
    GW_FIELD_UP_TO(&f, 2, c->barriers.ranks[m->index].reduction, GW_REDUCE_MAX);
    gw_field_buf(&f, 3, &c->barriers.ranks[m->index].numbers, GW_MAX_REDUCED * sizeof(double));
    GW_FIELD(&f, 4, c->barriers.ranks[m->index].steps);
    gw_field_close(outer, &f);
}

void gw_code_stored_trainer(gw_fields *f, gw_coordinator *c, uint32_t rank)
{
    gw_fields_require(f, rank < c->members.trainer_count);
    if (f->codec.failed)
        return;
    gw_member *m = &c->members.trainers[rank];
    code_member(f, 1, m);
    GW_FIELD(f, 2, m->in_barrier);
    if (m->in_barrier)
        code_arrival(c, f, 3, m);
    GW_FIELD(f, 4, c->catalog.calls[m->index].in_use);
    GW_FIELD(f, 5, c->catalog.calls[m->index].awaited);
}

void gw_code_stored_server(gw_fields *f, gw_coordinator *c, uint32_t index)
{
    gw_fields_require(f, index < c->members.server_count);
    if (f->codec.failed)
        return;
    gw_member *m = &c->members.servers[index];
    code_member(f, 1, m);
    if (!c->job.placed) { /* there is no view yet to hold this */
        gw_view_server *server = &c->job.view.servers[index];
        gw_code_view_server(f, 2, server);
        gw_fields_require(f, server->engines || m->presence == GW_ABSENT);
    }
}

/* ---- A trainer's progress ---- */

static void code_attachment(gw_fields *outer, uint8_t number, gw_attachment *attachment)
{
    gw_fields f = gw_field_open(outer, number);
    GW_FIELD(&f, 1, attachment->present);
    GW_FIELD(&f, 2, attachment->step);
    gw_field_buf(&f, 3, &attachment->bytes, GW_MAX_ATTACHED);
    GW_FIELD(&f, 4, attachment->tensor);
    gw_field_close(outer, &f);
}

_Static_assert(sizeof(gw_iteration_step) == 24 && offsetof(gw_iteration_step, tensor) == 8 &&
                   offsetof(gw_iteration_step, stride) == 12 &&
                   offsetof(gw_iteration_step, slack) == 16,
               "an iteration's steps are stored as they lie; another layout needs a new field");

/* A pause is not stored: the trainer reports it again to the next coordinator. */
static void code_last_iteration(gw_fields *outer, uint8_t number, gw_last_iteration *last,
                                gw_buf *flushed)
{
    gw_fields f = gw_field_open(outer, number);
    gw_field_buf(&f, 1, &last->steps, GW_MAX_TENSORS * sizeof(gw_iteration_step));
    gw_fields_require(&f, last->steps.size % sizeof(gw_iteration_step) == 0);
    GW_FIELD(&f, 2, last->repeats);
    GW_FIELD(&f, 3, last->in_step);
    GW_FIELD(&f, 4, last->exhaustive);
    gw_field_buf(&f, 5, flushed, GW_MAX_TENSORS * sizeof(uint64_t));
    gw_fields_require(&f, flushed->size % sizeof(uint64_t) == 0);
    gw_field_close(outer, &f);
}

void gw_code_stored_progress(gw_fields *f, gw_coordinator *c, uint32_t rank)
{
    gw_fields_require(f, rank < c->members.trainer_count);
    for (size_t i = 0; i < GW_ATTACHED_HISTORY && !f->codec.failed; i++)
        code_attachment(f, 1, &c->attachments.ranks[rank].history[i]);
    if (!f->codec.failed)
        code_last_iteration(f, 2, &c->ends.ranks[rank], &c->unsaved.flushed[rank]);
}

bool gw_member_has_progress(const gw_coordinator *c, const gw_member *m)
{
    if (m->role != GW_ROLE_TRAINER)
        return false;
    return c->attachments.ranks[m->index].history[0].present ||
           c->ends.ranks[m->index].steps.size || c->ends.ranks[m->index].exhaustive ||
           c->unsaved.flushed[m->index].size;
}

/* ---- Unacknowledged messages ---- */

static bool all_numbered(gw_bytes frames)
{
    gw_msg msg;
    gw_error ignored;
    for (size_t size; frames.size && (size = gw_frame_read(frames, &msg, &ignored));) {
        if (!gw_msg_numbered(&msg))
            return false;
        frames = (gw_bytes){(const char *)frames.data + size, frames.size - (uint32_t)size};
    }
    return !frames.size;
}

/*
 * The messages are stored as they travel, so they are read only under the protocol that wrote them.
 * Unless it starts `afresh`, the record adds to the one before.
 */
static void code_messages(gw_fields *f, gw_member *m, bool afresh)
{
    gw_channel *channel = &m->channel;
    size_t size = gw_fifo_size(&channel->unacked), from = afresh ? 0 : size - channel->withheld;
    gw_bytes frames = {gw_fifo_at(&channel->unacked, from), (uint32_t)(size - from)};
    uint64_t acked = channel->acked;
    GW_FIELD(f, 1, afresh);
    GW_FIELD(f, 2, acked);
    gw_field_bytes(f, 3, &frames);
    if (!gw_fields_reading(f)) {
        f->codec.out->failed |= channel->unacked.buf.failed;
        return;
    }
    if (afresh) {
        gw_fifo_free(&channel->unacked);
        channel->acked = acked;
    }
    gw_buf_add(&channel->unacked.buf, frames.data, frames.size);
    gw_fields_require(f, all_numbered(frames) && gw_channel_ack(channel, acked));
}

void gw_code_stored_all_messages(gw_fields *f, gw_coordinator *c, uint32_t index)
{
    gw_fields_require(f, index < c->members.trainer_count + c->members.server_count);
    if (!f->codec.failed)
        code_messages(f, &c->members.trainers[index], true);
}

void gw_code_stored_new_messages(gw_fields *f, gw_coordinator *c, uint32_t index)
{
    code_messages(f, &c->members.trainers[index], false);
}
