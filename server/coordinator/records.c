/*
 * What each kind of record in the stored state holds. One function describes it in both directions.
 *
 * To store something more, add a line with the next free number to the end of its function, and
 * choose the field so that zero is right for a state that lacks it. That needs no new format. Never
 * change what a number means, nor use one again after its line has gone.
 */
#include "server/coordinator/records.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/assert.h"
#include "common/config/options.h"
#include "common/config/schema_value.h"

/* ---- Fields ---- */

static uint32_t code_up_to(gw_fields *f, uint8_t number, uint32_t value, uint32_t most)
{
    GW_FIELD(f, number, value);
    gw_fields_require(f, value <= most);
    return f->codec.failed ? 0 : value;
}

/* Also for the enums of the public headers, whose numbers are part of the ABI. */
#define FIELD_UP_TO(f, number, field, most) ((field) = code_up_to(f, number, field, most))
#define FIELD_STATUS(f, number, field) FIELD_UP_TO(f, number, field, GW_STATUS_COUNT - 1)

static uint32_t code_enum(gw_fields *f, uint8_t number, uint32_t value, const uint32_t *values,
                          uint32_t count)
{
    uint32_t place = 0;
    while (place < count && values[place] != value)
        place++;
    GW_ASSERT(place < count || gw_fields_reading(f));
    place = code_up_to(f, number, place, count - 1);
    return gw_fields_reading(f) ? values[place] : value;
}

/* Stores the value's place in the list, so the enum may change freely. The list only grows. */
#define FIELD_ENUM(f, number, field, ...)                                                          \
    ((field) = (__typeof__(field))code_enum(f, number, field, (const uint32_t[]){__VA_ARGS__},     \
                                            GW_LENGTH(((const uint32_t[]){__VA_ARGS__}))))

#define PRESENCES GW_ABSENT, GW_LIVE, GW_CLOSED, GW_DEAD

static void code_array(gw_fields *f, uint8_t number, char *array, size_t size)
{
    const char *text = array;
    gw_field_text(f, number, &text);
    if (!gw_fields_reading(f))
        return;
    gw_fields_require(f, strlen(text) < size);
    snprintf(array, size, "%s", text);
}

/* Text in an array of char. */
#define FIELD_ARRAY(f, number, field) code_array(f, number, field, sizeof(field))

/* Text from malloc(), or NULL. */
static void code_owned(gw_fields *f, uint8_t number, char **slot)
{
    const char *text = *slot;
    gw_field_text(f, number, &text);
    if (!gw_fields_reading(f))
        return;
    gw_replace_text(slot, *text ? text : NULL);
    gw_fields_require(f, *slot || !*text);
}

static void code_buf(gw_fields *f, uint8_t number, gw_buf *buf, size_t most)
{
    gw_bytes bytes = gw_buf_bytes(buf);
    gw_field_bytes(f, number, &bytes);
    if (!gw_fields_reading(f))
        return;
    buf->size = 0;
    gw_buf_add(buf, bytes.data, bytes.size);
    gw_fields_require(f, bytes.size <= most && !buf->failed);
}

/* ---- The job ---- */

void gw_code_stored_course(gw_fields *f, gw_coordinator *c, uint32_t index)
{
    (void)index;
    uint32_t entries = code_up_to(f, 1, (uint32_t)gw_entry_count(c), GW_MAX_TENSORS);
    while (gw_fields_reading(f) && !c->entries.failed && gw_entry_count(c) < entries)
        gw_buf_add(&c->entries, &(gw_entry *){NULL}, sizeof(gw_entry *));
    gw_fields_require(f, gw_entry_count(c) == entries);
    FIELD_ENUM(f, 2, c->phase, GW_JOINING, GW_RESTORING, GW_RUNNING, GW_LINGERING, GW_ENDED,
               GW_HALTED);
    FIELD_UP_TO(f, 3, c->restoring, entries);
    GW_FIELD(f, 4, c->journal.host);
    GW_FIELD(f, 5, c->view.barriers);
    GW_FIELD(f, 6, c->stop_wait);
    GW_FIELD(f, 7, c->view.paused);
    GW_FIELD(f, 8, c->uneven);
    GW_FIELD(f, 9, c->outcome.server_lost);
    GW_FIELD(f, 10, c->outcome.stopped_cleanly);
    FIELD_STATUS(f, 11, c->outcome.failure.status);
    FIELD_ARRAY(f, 12, c->outcome.failure.text);
    FIELD_ARRAY(f, 13, c->outcome.checkpoint);
    code_owned(f, 14, &c->pause_cause);
    code_owned(f, 15, &c->restore_path);
    FIELD_UP_TO(f, 16, c->furthest_closed.rank, c->trainer_count - 1);
    GW_FIELD(f, 17, c->furthest_closed.steps);
    GW_FIELD(f, 18, c->restore_judged);
    GW_FIELD(f, 19, c->grace.torn);
    GW_FIELD(f, 20, c->last_serial);
}

static void code_view_server(gw_fields *outer, uint8_t number, gw_view_server *server)
{
    gw_fields f = gw_field_open(outer, number);
    FIELD_ARRAY(&f, 1, server->address);
    FIELD_UP_TO(&f, 2, server->engines, GW_MAX_ENGINES);
    FIELD_ENUM(&f, 3, server->state, GW_SERVING, GW_DRAINING, GW_GONE);
    GW_FIELD(&f, 4, server->host);
    gw_field_close(outer, &f);
}

static void code_view_trainer(gw_fields *outer, uint8_t number, gw_view_trainer *trainer)
{
    gw_fields f = gw_field_open(outer, number);
    GW_FIELD(&f, 1, trainer->incarnation);
    FIELD_ENUM(&f, 2, trainer->presence, PRESENCES);
    GW_FIELD(&f, 3, trainer->initial);
    GW_FIELD(&f, 4, trainer->site);
    gw_field_close(outer, &f);
}

_Static_assert(GW_PARTITIONS == 4096 && sizeof((gw_view){0}.owners[0]) == 2 &&
                   GW_MAX_FOLLOWERS == 2 && sizeof(gw_view_follower) == 4 &&
                   offsetof(gw_view_follower, roles) == 2 && GW_FOLLOWS == 1 && GW_SYNCED == 2 &&
                   GW_HEIR == 4,
               "owners and followers are stored as they lie; another layout needs new fields");

/* Whether it is paused and its count of barriers change far more often, and are in the course. */
static void code_view(gw_fields *f, gw_view *view)
{
    GW_FIELD(f, 1, view->job);
    GW_FIELD(f, 2, view->number);
    GW_FIELD(f, 3, view->epoch);
    GW_FIELD(f, 4, view->cramped);
    FIELD_UP_TO(f, 5, view->server_count, GW_MAX_SERVERS);
    FIELD_UP_TO(f, 6, view->trainer_count, GW_MAX_TRAINERS);
    GW_FIELD(f, 7, view->owners);
    GW_FIELD(f, 8, view->followers);
    gw_fields_require(f, !gw_fields_reading(f) || gw_view_allocate(view));
    for (uint32_t i = 0; i < view->server_count && !f->codec.failed; i++)
        code_view_server(f, 9, &view->servers[i]);
    for (uint32_t rank = 0; rank < view->trainer_count && !f->codec.failed; rank++)
        code_view_trainer(f, 10, &view->trainers[rank]);
}

/* The record is empty until the servers are placed. */
void gw_code_stored_view(gw_fields *f, gw_coordinator *c, uint32_t index)
{
    (void)index;
    if (!gw_fields_reading(f) && c->reports)
        code_view(f, &c->view);
    if (!gw_codec_more(&f->codec))
        return;
    gw_view view = {.barriers = c->view.barriers, .paused = c->view.paused};
    code_view(f, &view);
    gw_fields_require(f, !f->codec.failed && gw_view_complete(&view) &&
                             gw_coordinator_take_view(c, &view));
    gw_view_free(&view);
}

/* ---- Checkpoints ---- */

static void code_answer(gw_fields *outer, uint8_t number, gw_save_answer *answer)
{
    gw_fields f = gw_field_open(outer, number);
    GW_FIELD(&f, 1, answer->id);
    FIELD_STATUS(&f, 2, answer->status);
    code_owned(&f, 3, &answer->text);
    gw_field_close(outer, &f);
}

static void code_request(gw_fields *outer, uint8_t number, gw_coordinator *c,
                         gw_save_request *request)
{
    gw_fields f = gw_field_open(outer, number);
    uint32_t asker =
        code_up_to(&f, 1, request->member ? request->member->index + 1 : 0, c->trainer_count);
    request->member = asker ? &c->trainers[asker - 1] : NULL;
    FIELD_ENUM(&f, 2, request->reason, GW_SAVE_ASKED, GW_SAVE_PERIODIC, GW_SAVE_FINAL,
               GW_SAVE_TRIAL, GW_SAVE_HALT);
    GW_FIELD(&f, 3, request->incarnation);
    GW_FIELD(&f, 4, request->id);
    GW_FIELD(&f, 5, request->passed);
    GW_FIELD(&f, 6, request->released);
    code_owned(&f, 7, &request->directory);
    gw_fields_require(&f, request->directory &&
                              (request->reason != GW_SAVE_FINAL || c->saver.stop_cause));
    gw_field_close(outer, &f);
}

static void code_requests(gw_fields *f, uint8_t number, gw_coordinator *c)
{
    gw_saver *saver = &c->saver;
    GW_LIST_EACH (request, &saver->requests, gw_save_request, link)
        code_request(f, number, c, request);
    while (gw_field_follows(f, number)) {
        gw_save_request *request = calloc(1, sizeof *request);
        gw_fields_require(f, request && saver->request_count < (size_t)2 * GW_MAX_TRAINERS);
        if (!request)
            return;
        gw_list_add(&saver->requests, &request->link);
        saver->request_count++;
        code_request(f, number, c, request);
    }
    gw_fields_require(f, saver->request_count || saver->phase == GW_SAVE_IDLE);
}

/* What the engines have answered is left out, since a save that they have in hand starts over. */
void gw_code_stored_saver(gw_fields *f, gw_coordinator *c, uint32_t index)
{
    gw_saver *saver = &c->saver;
    (void)index;
    if (gw_fields_reading(f))
        gw_saver_free(c);
    FIELD_ENUM(f, 1, saver->phase, GW_SAVE_IDLE, GW_SAVE_STAGING, GW_SAVE_FREEZING,
               GW_SAVE_SNAPSHOTTING, GW_SAVE_WRITING, GW_SAVE_COMMITTING, GW_SAVE_DISCARDING);
    GW_FIELD(f, 2, saver->id);
    GW_FIELD(f, 3, saver->step);
    GW_FIELD(f, 4, saver->gate);
    GW_FIELD(f, 5, saver->digest);
    GW_FIELD(f, 6, saver->gate_reached);
    GW_FIELD(f, 7, saver->again);
    FIELD_STATUS(f, 8, saver->trouble.status);
    FIELD_ARRAY(f, 9, saver->trouble.text);
    FIELD_ARRAY(f, 10, saver->staging);
    FIELD_ARRAY(f, 11, saver->last);
    code_owned(f, 12, &saver->stop_cause);
    for (size_t i = 0; i < GW_SAVE_ANSWERS; i++)
        code_answer(f, 13, &saver->answers[i]);
    code_requests(f, 14, c);
    GW_FIELD(f, 15, saver->parent);
    GW_FIELD(f, 16, saver->needless);
    GW_FIELD(f, 17, saver->mid_iteration);
    GW_FIELD(f, 18, saver->closed_last);
    FIELD_STATUS(f, 19, saver->stop_status);
    GW_FIELD(f, 20, saver->finished);
    GW_FIELD(f, 21, saver->signalled);
    GW_FIELD(f, 22, saver->hurried);
    FIELD_ARRAY(f, 23, saver->unsaved);
    GW_FIELD(f, 24, saver->lacking);
}

/* ---- Members ---- */

static void code_member(gw_fields *outer, uint8_t number, gw_member *m)
{
    gw_fields f = gw_field_open(outer, number);
    FIELD_ENUM(&f, 1, m->presence, PRESENCES);
    GW_FIELD(&f, 2, m->incarnation);
    GW_FIELD(&f, 3, m->pid);
    GW_FIELD(&f, 4, m->process);
    GW_FIELD(&f, 5, m->channel.received);
    GW_FIELD(&f, 6, m->initial);
    GW_FIELD(&f, 7, m->stopping);
    GW_FIELD(&f, 8, m->informed);
    FIELD_ARRAY(&f, 9, m->host);
    code_owned(&f, 10, &m->transport);
    code_owned(&f, 11, &m->devices);
    code_owned(&f, 12, &m->fate);
    code_owned(&f, 13, &m->refusal);
    GW_FIELD(&f, 14, m->survivor);
    gw_field_close(outer, &f);
}

/* What a trainer brought to the barrier in which it waits. */
static void code_arrival(gw_fields *outer, uint8_t number, gw_member *m)
{
    gw_fields f = gw_field_open(outer, number);
    GW_FIELD(&f, 1, m->digest);
    FIELD_UP_TO(&f, 2, m->reduction, GW_REDUCE_MAX);
    code_buf(&f, 3, &m->numbers, GW_MAX_REDUCED * sizeof(double));
    GW_FIELD(&f, 4, m->steps);
    gw_field_close(outer, &f);
}

void gw_code_stored_trainer(gw_fields *f, gw_coordinator *c, uint32_t rank)
{
    gw_fields_require(f, rank < c->trainer_count);
    if (f->codec.failed)
        return;
    gw_member *m = &c->trainers[rank];
    code_member(f, 1, m);
    GW_FIELD(f, 2, m->in_barrier);
    if (m->in_barrier)
        code_arrival(f, 3, m);
    GW_FIELD(f, 4, m->entry_in_use);
    GW_FIELD(f, 5, m->entry_awaited);
}

void gw_code_stored_server(gw_fields *f, gw_coordinator *c, uint32_t index)
{
    gw_fields_require(f, index < c->server_count);
    if (f->codec.failed)
        return;
    gw_member *m = &c->servers[index];
    code_member(f, 1, m);
    if (!c->reports) { /* there is no view yet to hold this */
        gw_view_server *server = &c->view.servers[index];
        code_view_server(f, 2, server);
        gw_fields_require(f, server->engines || m->presence == GW_ABSENT);
    }
}

static void code_attachment(gw_fields *outer, uint8_t number, gw_attachment *attachment)
{
    gw_fields f = gw_field_open(outer, number);
    GW_FIELD(&f, 1, attachment->present);
    GW_FIELD(&f, 2, attachment->step);
    code_buf(&f, 3, &attachment->bytes, GW_MAX_ATTACHED);
    GW_FIELD(&f, 4, attachment->tensor);
    gw_field_close(outer, &f);
}

_Static_assert(sizeof(gw_iteration_step) == 24 && offsetof(gw_iteration_step, tensor) == 8 &&
                   offsetof(gw_iteration_step, stride) == 12 &&
                   offsetof(gw_iteration_step, slack) == 16,
               "an iteration's steps are stored as they lie; another layout needs a new field");

/* A trainer that has paused says so again to the next coordinator. */
static void code_last_iteration(gw_fields *outer, uint8_t number, gw_last_iteration *last)
{
    gw_fields f = gw_field_open(outer, number);
    code_buf(&f, 1, &last->steps, GW_MAX_TENSORS * sizeof(gw_iteration_step));
    gw_fields_require(&f, last->steps.size % sizeof(gw_iteration_step) == 0);
    GW_FIELD(&f, 2, last->repeats);
    GW_FIELD(&f, 3, last->in_step);
    GW_FIELD(&f, 4, last->exhaustive);
    code_buf(&f, 5, &last->flushed, GW_MAX_TENSORS * sizeof(uint64_t));
    gw_fields_require(&f, last->flushed.size % sizeof(uint64_t) == 0);
    gw_field_close(outer, &f);
}

void gw_code_stored_attached(gw_fields *f, gw_coordinator *c, uint32_t rank)
{
    gw_fields_require(f, rank < c->trainer_count);
    for (size_t i = 0; i < GW_ATTACHED_HISTORY && !f->codec.failed; i++)
        code_attachment(f, 1, &c->trainers[rank].attached[i]);
    if (!f->codec.failed)
        code_last_iteration(f, 2, &c->trainers[rank].iteration);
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

/*
 * Unacknowledged messages, as they travel. Unless it starts afresh, this record adds to the one
 * before. It is only read if the state was written under this protocol.
 */
static void code_mail(gw_fields *f, gw_member *m, bool afresh)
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

void gw_code_stored_all_mail(gw_fields *f, gw_coordinator *c, uint32_t index)
{
    gw_fields_require(f, index < c->trainer_count + c->server_count);
    if (!f->codec.failed)
        code_mail(f, &c->trainers[index], true);
}

void gw_code_stored_new_mail(gw_fields *f, gw_coordinator *c, uint32_t index)
{
    code_mail(f, &c->trainers[index], false);
}

/* ---- Tensors ---- */

/* A choice is stored as its word. Any other value is not turned into text, which takes longer. */
static void code_option_value(gw_fields *f, const gw_setting *row, gw_options *options)
{
    void *value = (char *)options + row->offset;
    if (row->type == GW_TYPE_CHOICE) {
        const char *word = row->choices[*(uint32_t *)value];
        gw_field_text(f, 2, &word);
        gw_fields_require(f, !gw_fields_reading(f) || gw_setting_read(row, word, value));
    } else if (row->type == GW_TYPE_WORD || row->type == GW_TYPE_TEXT) {
        code_array(f, 2, value, gw_setting_size(row));
    } else {
        (row->type == GW_TYPE_BOOL ? gw_field_bool : gw_field_raw)(f, 2, value,
                                                                   gw_setting_size(row));
    }
}

/* Returns the row that it wrote or read. */
static gw_row_set code_option(gw_fields *outer, uint8_t number, const gw_setting *row,
                              gw_options *options)
{
    gw_fields f = gw_field_open(outer, number);
    const char *name = row ? row->name : NULL;
    gw_field_text(&f, 1, &name);
    row = row ? row : gw_schema_find(&gw_options_table, name);
    gw_fields_require(&f, row);
    if (row)
        code_option_value(&f, row, options);
    gw_field_close(outer, &f);
    return row ? gw_schema_bit(&gw_options_table, row) : 0;
}

/*
 * A list of settings by name: those that differ from `base`, or with no base all that the rule
 * takes. A setting that the state lacks reads as the default of the stored rule.
 */
static void code_options(gw_fields *f, uint8_t number, gw_options *options, const gw_options *base)
{
    const gw_schema *table = &gw_options_table;
    if (!gw_fields_reading(f)) {
        gw_row_set which = base ? gw_options_diff(options, base)
                                : gw_options_of_rule(options->rule) | gw_options_chosen(options);
        for (const gw_setting *row = table->rows; row < table->rows + table->count; row++)
            if (which & gw_schema_bit(table, row))
                code_option(f, number, row, options);
        return;
    }
    gw_options stored = {0};
    gw_row_set named = 0, none;
    gw_error ignored;
    while (gw_field_follows(f, number))
        named |= code_option(f, number, NULL, &stored);
    if (base)
        *options = *base;
    else
        gw_fields_require(f, !gw_options_read("", (gw_rule)stored.rule, options, &none, &ignored));
    gw_options_copy(options, &stored, named);
}

static void code_spec(gw_fields *outer, uint8_t number, gw_spec *spec)
{
    gw_fields f = gw_field_open(outer, number);
    gw_error ignored;
    code_owned(&f, 1, (char **)&spec->name);
    FIELD_UP_TO(&f, 2, spec->dtype, GW_UNKNOWN_DTYPE - 1);
    FIELD_UP_TO(&f, 3, spec->ndim, GW_MAX_DIMS);
    gw_field_raw(&f, 4, spec->shape, spec->ndim * sizeof *spec->shape);
    GW_FIELD(&f, 5, spec->sparse);
    code_options(&f, 6, &spec->options, NULL);
    GW_FIELD(&f, 7, spec->stored);
    gw_fields_require(&f, !gw_fields_reading(&f) || !gw_spec_check(spec, &ignored));
    gw_field_close(outer, &f);
}

/* Where a tensor stood in the checkpoint that it is restored from, until it is declared. */
static void code_inheritance(gw_fields *outer, uint8_t number, gw_entry *entry)
{
    gw_fields f = gw_field_open(outer, number);
    gw_options in_force = entry->spec.options;
    in_force.hyper = entry->snapshot.hyper;
    if (entry->state == GW_UNMADE) /* from then on, each save puts its own step there */
        GW_FIELD(&f, 1, entry->snapshot.step);
    code_options(&f, 2, &in_force, &entry->spec.options);
    entry->snapshot.hyper = in_force.hyper;
    gw_field_close(outer, &f);
}

_Static_assert(GW_FIRST_OFFER == 0 && GW_FIRST_PUSH == 1 && GW_FIRST_READ == 2,
               "a stake's want is stored by number");

/* There is one for each rank and tensor, so it is a byte of flags, and any request after that. */
static void code_stakes(gw_fields *outer, uint8_t number, const gw_coordinator *c, gw_entry *entry)
{
    gw_fields f = gw_field_open(outer, number);
    gw_codec *codec = &f.codec;
    for (gw_stake *s = entry->stakes; s < entry->stakes + c->trainer_count && !codec->failed; s++) {
        uint8_t bits = (uint8_t)(s->holds | s->asked << 1 | (s->request != 0) << 2 | s->want << 3);
        GW_CODE(codec, bits);
        if (bits & 4)
            GW_CODE(codec, s->request);
        s->holds = bits & 1;
        s->asked = bits & 2;
        s->want = bits >> 3;
    }
    gw_code_require(codec, !codec->left);
    gw_field_close(outer, &f);
}

static void code_entry(gw_fields *f, gw_coordinator *c, gw_entry *entry)
{
    bool waiting = gw_linked(&entry->waiting);
    code_spec(f, 1, &entry->spec);
    code_options(f, 2, &entry->original, &entry->spec.options);
    FIELD_ENUM(f, 3, entry->state, GW_UNMADE, GW_MAKING, GW_MADE, GW_DROPPED);
    FIELD_UP_TO(f, 4, entry->declarer, c->trainer_count - 1);
    FIELD_UP_TO(f, 5, entry->root, c->trainer_count - 1);
    FIELD_STATUS(f, 6, entry->trouble);
    GW_FIELD(f, 7, entry->unanswered);
    GW_FIELD(f, 8, entry->attempt);
    GW_FIELD(f, 9, entry->in_model);
    GW_FIELD(f, 10, entry->inherited);
    gw_fields_require(f, c->restore_path || !(entry->inherited || entry->in_model));
    GW_FIELD(f, 11, entry->committed);
    GW_FIELD(f, 12, entry->supplying);
    GW_FIELD(f, 13, waiting);
    if (waiting)
        gw_list_add(&c->waiting, &entry->waiting);
    code_owned(f, 14, &entry->trouble_text);
    if (entry->inherited)
        code_inheritance(f, 15, entry);
    code_stakes(f, 16, c, entry);
    GW_FIELD(f, 17, entry->first_step);
    GW_FIELD(f, 18, entry->saved_step);
    GW_FIELD(f, 19, entry->training);
    GW_FIELD(f, 20, entry->unrestored);
    GW_FIELD(f, 21, entry->claimed);
    GW_FIELD(f, 22, entry->pending);
    GW_FIELD(f, 23, entry->leased);
    code_owned(f, 24, &entry->restored_as);
    code_owned(f, 25, &entry->target);
    GW_FIELD(f, 26, entry->serial);
}

/* An empty record stands for a tensor that is gone. */
void gw_code_stored_entry(gw_fields *f, gw_coordinator *c, uint32_t id)
{
    gw_fields_require(f, id < gw_entry_count(c));
    if (gw_fields_reading(f) && !f->codec.failed)
        gw_fields_require(f, gw_catalog_reset_entry(c, id, f->codec.left > 0));
    if (!f->codec.failed && gw_entry_at(c, id))
        code_entry(f, c, gw_entry_at(c, id));
}
