/*
 * What each kind of record holds. One function describes it in both directions. This is a stored
 * format: a change to it, or to the frames and the view inside it, needs a new GW_STATE_FORMAT or
 * GW_PROTOCOL.
 */
#include "server/membership/records.h"

#include <stdio.h>
#include <stdlib.h>

/* ---- Fields ---- */

static uint32_t code_up_to(gw_codec *codec, uint32_t value, uint32_t most)
{
    GW_CODE(codec, value);
    gw_code_require(codec, value <= most);
    return codec->failed ? 0 : value;
}

#define CODE_UP_TO(codec, field, most) ((field) = code_up_to(codec, field, most))
#define CODE_STATUS(codec, field) CODE_UP_TO(codec, field, GW_STATUS_COUNT - 1)

static void code_array(gw_codec *codec, char *array, size_t size)
{
    const char *text = array;
    gw_code_text(codec, &text);
    gw_code_require(codec, strlen(text) < size);
    if (!codec->out)
        snprintf(array, size, "%s", text);
}

#define CODE_ARRAY(codec, field) code_array(codec, field, sizeof(field))

static void code_owned(gw_codec *codec, char **slot)
{
    const char *text = *slot;
    gw_code_text(codec, &text);
    if (codec->out)
        return;
    gw_replace_text(slot, *text ? text : NULL);
    gw_code_require(codec, *slot || !*text);
}

static void code_buf(gw_codec *codec, gw_buf *buf, size_t most)
{
    gw_bytes bytes = gw_buf_bytes(buf);
    gw_code_bytes(codec, &bytes);
    if (codec->out)
        return;
    buf->size = 0;
    gw_buf_add(buf, bytes.data, bytes.size);
    gw_code_require(codec, bytes.size <= most && !buf->failed);
}

static void code_error(gw_codec *codec, gw_error *error)
{
    CODE_STATUS(codec, error->status);
    CODE_ARRAY(codec, error->text);
}

/* ---- The job ---- */

void gw_code_stored_course(gw_codec *codec, gw_coordinator *c, uint32_t index)
{
    uint32_t entries = code_up_to(codec, (uint32_t)gw_entry_count(c), GW_MAX_TENSORS);
    (void)index;
    CODE_UP_TO(codec, c->phase, GW_ENDED);
    CODE_UP_TO(codec, c->restoring, entries);
    GW_CODE(codec, c->journal.host);
    GW_CODE(codec, c->saver.parent);
    GW_CODE(codec, c->view.barriers);
    GW_CODE(codec, c->stop_wait);
    gw_code_bool(codec, &c->view.paused);
    gw_code_bool(codec, &c->uneven);
    gw_code_bool(codec, &c->outcome.server_lost);
    gw_code_bool(codec, &c->outcome.stopped_cleanly);
    code_error(codec, &c->outcome.failure);
    CODE_ARRAY(codec, c->outcome.checkpoint);
    code_owned(codec, &c->pause_cause);
    code_owned(codec, &c->restore_path);
    while (!codec->out && !c->entries.failed && gw_entry_count(c) < entries)
        gw_buf_add(&c->entries, &(gw_entry *){NULL}, sizeof(gw_entry *));
    gw_code_require(codec, gw_entry_count(c) == entries);
}

/* There is none before the servers are placed. The count of barriers changes far more often. */
void gw_code_stored_view(gw_codec *codec, gw_coordinator *c, uint32_t index)
{
    gw_view view = codec->out ? c->view : (gw_view){0};
    gw_error ignored;
    (void)index;
    if (codec->out) {
        view.barriers = 0;
        if (c->reports)
            gw_view_write(&view, codec->out);
        return;
    }
    if (!codec->left)
        return;
    gw_code_require(codec,
                    !gw_view_read((gw_bytes){codec->at, (uint32_t)codec->left}, &view, &ignored));
    codec->left = 0;
    view.barriers = c->view.barriers;
    view.paused = c->view.paused;
    gw_code_require(codec, !codec->failed && gw_coordinator_take_view(c, &view));
    gw_view_free(&view);
}

static void code_request(gw_codec *codec, gw_coordinator *c, gw_save_request *request)
{
    uint32_t asker =
        code_up_to(codec, request->member ? request->member->index + 1 : 0, c->trainer_count);
    request->member = asker ? &c->trainers[asker - 1] : NULL;
    CODE_UP_TO(codec, request->reason, GW_SAVE_FINAL);
    GW_CODE(codec, request->incarnation);
    GW_CODE(codec, request->id);
    gw_code_bool(codec, &request->passed);
    gw_code_bool(codec, &request->released);
    code_owned(codec, &request->directory);
    gw_code_require(codec, request->directory &&
                               (request->reason != GW_SAVE_FINAL || c->saver.stop_cause));
}

static void code_requests(gw_codec *codec, gw_coordinator *c)
{
    gw_saver *saver = &c->saver;
    uint32_t count = code_up_to(codec, (uint32_t)saver->request_count, 2 * GW_MAX_TRAINERS);
    GW_LIST_EACH (request, &saver->requests, gw_save_request, link)
        code_request(codec, c, request);
    while (saver->request_count < count && !codec->failed) {
        gw_save_request *request = calloc(1, sizeof *request);
        gw_code_require(codec, request);
        if (!request)
            return;
        gw_list_add(&saver->requests, &request->link);
        saver->request_count++;
        code_request(codec, c, request);
    }
    gw_code_require(codec, count || saver->phase == GW_SAVE_IDLE);
}

/* What the engines have answered is left out, since a save that they have in hand starts over. */
void gw_code_stored_saver(gw_codec *codec, gw_coordinator *c, uint32_t index)
{
    gw_saver *saver = &c->saver;
    (void)index;
    if (!codec->out)
        gw_saver_free(c);
    CODE_UP_TO(codec, saver->phase, GW_SAVE_DISCARDING);
    GW_CODE(codec, saver->id);
    GW_CODE(codec, saver->step);
    GW_CODE(codec, saver->gate);
    GW_CODE(codec, saver->digest);
    gw_code_bool(codec, &saver->gate_reached);
    gw_code_bool(codec, &saver->again);
    code_error(codec, &saver->trouble);
    CODE_ARRAY(codec, saver->staging);
    CODE_ARRAY(codec, saver->last);
    code_owned(codec, &saver->stop_cause);
    for (gw_save_answer *a = saver->answers; a < saver->answers + GW_SAVE_ANSWERS; a++) {
        GW_CODE(codec, a->id);
        CODE_STATUS(codec, a->status);
        code_owned(codec, &a->text);
    }
    code_requests(codec, c);
}

/* ---- Members ---- */

static void code_member(gw_codec *codec, gw_member *m)
{
    CODE_UP_TO(codec, m->presence, GW_DEAD);
    GW_CODE(codec, m->incarnation);
    GW_CODE(codec, m->pid);
    GW_CODE(codec, m->process);
    GW_CODE(codec, m->channel.received);
    gw_code_bool(codec, &m->founder);
    gw_code_bool(codec, &m->stopping);
    gw_code_bool(codec, &m->informed);
    CODE_ARRAY(codec, m->host);
    code_owned(codec, &m->transport);
    code_owned(codec, &m->devices);
    code_owned(codec, &m->fate);
    code_owned(codec, &m->refusal);
}

void gw_code_stored_trainer(gw_codec *codec, gw_coordinator *c, uint32_t rank)
{
    gw_code_require(codec, rank < c->trainer_count);
    if (codec->failed)
        return;
    gw_member *m = &c->trainers[rank];
    code_member(codec, m);
    gw_code_bool(codec, &m->in_barrier);
    if (!m->in_barrier)
        return;
    GW_CODE(codec, m->digest);
    CODE_UP_TO(codec, m->reduction, GW_REDUCE_MAX);
    code_buf(codec, &m->numbers, GW_MAX_REDUCED * sizeof(double));
}

void gw_code_stored_server(gw_codec *codec, gw_coordinator *c, uint32_t index)
{
    gw_code_require(codec, index < c->server_count);
    if (codec->failed)
        return;
    code_member(codec, &c->servers[index]);
    if (c->reports) /* the view has the rest */
        return;
    CODE_ARRAY(codec, c->view.servers[index].address);
    GW_CODE(codec, c->view.servers[index].host);
    CODE_UP_TO(codec, c->view.servers[index].engines, GW_MAX_ENGINES);
    c->view.servers[index].state = c->servers[index].presence == GW_DEAD ? GW_GONE : GW_SERVING;
    gw_code_require(codec,
                    c->view.servers[index].engines || c->servers[index].presence == GW_ABSENT);
}

void gw_code_stored_attached(gw_codec *codec, gw_coordinator *c, uint32_t rank)
{
    gw_code_require(codec, rank < c->trainer_count);
    for (size_t i = 0; i < GW_ATTACHED_HISTORY && !codec->failed; i++) {
        gw_attachment *attachment = &c->trainers[rank].attached[i];
        gw_code_bool(codec, &attachment->present);
        GW_CODE(codec, attachment->step);
        code_buf(codec, &attachment->bytes, GW_MAX_ATTACHED);
    }
}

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

/* Unacknowledged messages. Unless it starts afresh, this record adds to the one before. */
static void code_mail(gw_codec *codec, gw_member *m, bool afresh)
{
    gw_channel *channel = &m->channel;
    size_t size = gw_fifo_size(&channel->unacked), from = afresh ? 0 : size - channel->withheld;
    gw_bytes frames = {gw_fifo_at(&channel->unacked, from), (uint32_t)(size - from)};
    uint64_t acked = channel->acked;
    gw_code_bool(codec, &afresh);
    GW_CODE(codec, acked);
    gw_code_bytes(codec, &frames);
    if (codec->out) {
        codec->out->failed |= channel->unacked.buf.failed;
        return;
    }
    if (afresh) {
        gw_fifo_free(&channel->unacked);
        channel->acked = acked;
    }
    gw_buf_add(&channel->unacked.buf, frames.data, frames.size);
    gw_code_require(codec, all_numbered(frames) && gw_channel_ack(channel, acked));
}

void gw_code_stored_all_mail(gw_codec *codec, gw_coordinator *c, uint32_t index)
{
    gw_code_require(codec, index < c->trainer_count + c->server_count);
    if (!codec->failed)
        code_mail(codec, &c->trainers[index], true);
}

void gw_code_stored_new_mail(gw_codec *codec, gw_coordinator *c, uint32_t index)
{
    code_mail(codec, &c->trainers[index], false);
}

/* ---- Tensors ---- */

static void code_spec(gw_codec *codec, gw_entry *entry)
{
    gw_spec spec = entry->spec, original = entry->spec;
    gw_error ignored;
    original.name = "";
    original.options = entry->original;
    gw_code_spec(codec, &spec);
    gw_code_spec(codec, &original);
    if (codec->out || codec->failed)
        return;
    entry->spec = spec;
    entry->spec.name = strdup(spec.name);
    entry->original = original.options;
    gw_code_require(codec, entry->spec.name && !gw_spec_check(&spec, &ignored));
}

static void code_progress(gw_codec *codec, gw_coordinator *c, gw_entry *entry)
{
    bool waiting = gw_linked(&entry->waiting);
    CODE_UP_TO(codec, entry->state, GW_DROPPED);
    CODE_UP_TO(codec, entry->declarer, c->trainer_count - 1);
    CODE_UP_TO(codec, entry->supplier, c->trainer_count - 1);
    CODE_STATUS(codec, entry->trouble);
    GW_CODE(codec, entry->unanswered);
    GW_CODE(codec, entry->attempt);
    gw_code_bool(codec, &entry->in_model);
    gw_code_bool(codec, &entry->inherited);
    gw_code_bool(codec, &entry->committed);
    gw_code_bool(codec, &entry->supplying);
    gw_code_bool(codec, &waiting);
    code_owned(codec, &entry->trouble_text);
    if (entry->inherited && entry->state == GW_UNMADE)
        gw_code_cut_entry(codec, &entry->cut);
    gw_code_require(codec, c->restore_path || !(entry->inherited || entry->in_model));
    if (waiting)
        gw_list_add(&c->waiting, &entry->waiting);
}

static void code_stakes(gw_codec *codec, const gw_coordinator *c, gw_entry *entry)
{
    for (gw_stake *s = entry->stakes; s < entry->stakes + c->trainer_count && !codec->failed; s++) {
        uint8_t bits = (uint8_t)(s->holds | s->asked << 1 | (s->request != 0) << 2 | s->want << 3);
        GW_CODE(codec, bits);
        if (bits & 4)
            GW_CODE(codec, s->request);
        *s = (gw_stake){s->request, bits & 1, bits & 2, bits >> 3};
    }
}

/* An empty record stands for a tensor that is gone. */
void gw_code_stored_entry(gw_codec *codec, gw_coordinator *c, uint32_t id)
{
    gw_code_require(codec, id < gw_entry_count(c));
    if (!codec->out && !codec->failed)
        gw_code_require(codec, gw_catalog_reset_entry(c, id, codec->left > 0));
    gw_entry *entry = codec->failed ? NULL : gw_entry_at(c, id);
    if (!entry)
        return;
    code_spec(codec, entry);
    code_progress(codec, c, entry);
    code_stakes(codec, c, entry);
}
