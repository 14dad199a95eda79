#include "server/coordinator/log/stored.h"

#include <string.h>
#include <xxhash.h>

#include "common/base/fields.h"
#include "common/config/schema_value.h"
#include "server/coordinator/control/modules.h"
#include "server/coordinator/log/entry_record.h"
#include "server/coordinator/log/job_records.h"
#include "server/coordinator/log/member_records.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/tensors/catalog.h"

/* These numbers are stored, so a new kind goes last. */
enum { ORIGIN = 1, JOB, VIEW, SAVER, TRAINER, SERVER, MESSAGES, PROGRESS, ENTRY, KINDS };

/* Writes or reads the record with this index. */
typedef void record_coder(gw_fields *f, gw_coordinator *c, uint32_t index);

/* ---- Writing ---- */

/* The settings that hold for the job wherever its coordinator is. The token is never stored. */
static gw_row_set stored_settings(void)
{
    const gw_schema *table = &gw_settings_table;
    gw_row_set own = gw_schema_flagged(table, GW_FOR_SERVER | GW_SECRET) |
                     gw_schema_bit(table, gw_schema_find(table, "state_dir"));
    return (gw_schema_flagged(table, GW_FOR_COORDINATOR) & ~own) |
           gw_schema_flagged(table, GW_JOB_WIDE) |
           gw_schema_bit(table, gw_schema_find(table, "run_id")) |
           gw_schema_bit(table, gw_schema_find(table, "join_timeout"));
}

/* The start of the origin, which the job's settings follow. */
typedef struct state_origin {
    uint64_t job;
    uint32_t protocol; /* which the job's members speak */
} state_origin;

enum { ORIGIN_SETTING = 3 };

static void code_origin(gw_fields *f, state_origin *origin)
{
    GW_FIELD(f, 1, origin->job);
    GW_FIELD(f, 2, origin->protocol);
}

static void code_setting(gw_fields *outer, const char **name, const char **value)
{
    gw_fields f = gw_field_open(outer, ORIGIN_SETTING);
    gw_field_text(&f, 1, name);
    gw_field_text(&f, 2, value);
    gw_field_close(outer, &f);
}

static void write_origin(gw_fields *f, gw_coordinator *c, uint32_t index)
{
    const gw_schema *table = &gw_settings_table;
    gw_row_set stored = stored_settings();
    (void)index;
    code_origin(f, &(state_origin){c->job.config.job, GW_PROTOCOL});
    for (const gw_setting *row = table->rows; row < table->rows + table->count; row++) {
        char value[GW_SETTING_TEXT];
        const char *name = row->name, *text = value;
        if (!(stored & gw_schema_bit(table, row)) ||
            !gw_setting_valid(row, (const char *)c->job.settings + row->offset))
            continue; /* the setting is unset */
        gw_setting_format(row, c->job.settings, value);
        code_setting(f, &name, &text);
    }
}

/*
 * Appends a record. With a `digest`, it does so only if the record has changed since that was set.
 */
static void put(gw_coordinator *c, gw_buf *out, uint8_t kind, uint32_t index, record_coder *code,
                uint64_t *digest)
{
    gw_codec codec = gw_writer(out);
    size_t start = out->size;
    uint32_t size = 0;
    GW_CODE(&codec, kind);
    GW_CODE(&codec, index);
    GW_CODE(&codec, size);
    size_t body = out->size;
    code(&(gw_fields){.codec = codec}, c, index);
    if (out->failed)
        return;
    size = (uint32_t)(out->size - body);
    memcpy(out->data + body - sizeof size, &size, sizeof size);
    if (!digest)
        return;
    uint64_t now = XXH3_64bits(out->data + body, size);
    out->size = now == *digest ? start : out->size;
    *digest = now;
}

static void put_member(gw_coordinator *c, gw_member *m, gw_buf *out, uint64_t *digest)
{
    bool trainer = m->role == GW_ROLE_TRAINER;
    put(c, out, trainer ? TRAINER : SERVER, m->index,
        trainer ? gw_code_stored_trainer : gw_code_stored_server, digest);
}

void gw_state_write(gw_coordinator *c, gw_buf *out)
{
    put(c, out, ORIGIN, 0, write_origin, NULL);
    put(c, out, JOB, 0, gw_code_stored_job, NULL);
    put(c, out, VIEW, 0, gw_code_stored_view, NULL);
    put(c, out, SAVER, 0, gw_code_stored_saver, NULL);
    GW_EACH_MEMBER (m, &c->members) {
        put_member(c, m, out, NULL);
        put(c, out, MESSAGES, (uint32_t)(m - c->members.trainers), gw_code_stored_all_messages,
            NULL);
        if (gw_member_has_progress(c, m))
            put(c, out, PROGRESS, m->index, gw_code_stored_progress, NULL);
    }
    for (uint32_t id = 0; id < gw_entry_count(&c->catalog); id++)
        if (gw_entry_at(&c->catalog, id))
            put(c, out, ENTRY, id, gw_code_stored_entry, NULL);
}

static void put_member_changes(gw_coordinator *c, gw_member *m, gw_buf *out)
{
    gw_member_logged *logged = &m->logged;
    put_member(c, m, out, &logged->digest);
    if (!logged->begun || m->channel.withheld || m->channel.acked != logged->acked)
        put(c, out, MESSAGES, (uint32_t)(m - c->members.trainers),
            logged->begun ? gw_code_stored_new_messages : gw_code_stored_all_messages, NULL);
    if (logged->progress_changed || (gw_member_has_progress(c, m) && !logged->begun))
        put(c, out, PROGRESS, m->index, gw_code_stored_progress, NULL);
    logged->begun = true;
    logged->progress_changed = false;
    logged->acked = m->channel.acked;
    logged->recorded = m->channel.received;
    logged->releasing = m->channel.withheld;
}

void gw_state_write_changes(gw_coordinator *c, gw_record_digests *digests, bool whole, gw_buf *out)
{
    put(c, out, JOB, 0, gw_code_stored_job, &digests->job);
    put(c, out, VIEW, 0, gw_code_stored_view, &digests->view);
    put(c, out, SAVER, 0, gw_code_stored_saver, &digests->saver);
    GW_EACH_MEMBER (m, &c->members)
        put_member_changes(c, m, out);
    for (gw_codec ids = gw_reader(gw_buf_bytes(&c->catalog.changed_ids)); gw_codec_more(&ids);) {
        uint32_t id;
        GW_CODE(&ids, id);
        put(c, out, ENTRY, id, gw_code_stored_entry, NULL);
        if (gw_entry_at(&c->catalog, id))
            gw_entry_at(&c->catalog, id)->changed = false;
    }
    out->failed |= c->catalog.changed_ids.failed;
    c->catalog.changed_ids.size = 0;
    if (!whole)
        return;
    out->size = 0;
    gw_state_write(c, out);
}

/* ---- Reading ---- */

static gw_fields take(gw_codec *state, uint8_t *kind, uint32_t *index)
{
    gw_bytes body;
    GW_CODE(state, *kind);
    GW_CODE(state, *index);
    gw_code_bytes(state, &body);
    gw_fields f = {.codec = gw_reader(body)};
    f.codec.failed = state->failed;
    return f;
}

static gw_fields take_origin(gw_codec *state, state_origin *origin)
{
    uint8_t kind;
    uint32_t index;
    gw_fields f = take(state, &kind, &index);
    gw_fields_require(&f, kind == ORIGIN);
    code_origin(&f, origin);
    return f;
}

gw_status gw_state_origin(gw_bytes state, gw_settings *settings, uint64_t *job, gw_error *err)
{
    gw_codec all = gw_reader(state);
    gw_settings stored;
    state_origin origin;
    gw_fields f = take_origin(&all, &origin);
    gw_settings_init(&stored);
    while (gw_field_follows(&f, ORIGIN_SETTING)) {
        const char *name, *value;
        code_setting(&f, &name, &value);
        if (!f.codec.failed &&
            gw_schema_set(&gw_settings_table, &stored, name, value, &stored.given, err))
            return gw_fail(err, GW_ERR_STORAGE, "its settings do not fit this version: %s",
                           err->text);
    }
    if (!gw_fields_end(&f) || !origin.job || !stored.job.servers || !stored.job.trainers)
        return gw_fail(err, GW_ERR_STORAGE, "it does not say which job it is of");
    gw_schema_copy(&gw_settings_table, settings, &stored, stored_settings());
    *job = origin.job;
    return GW_OK;
}

/*
 * The members of a job that was stored under another protocol cannot connect, so the messages that
 * were kept for them are passed over. The state is still not thrown away at once: while they wait,
 * a coordinator of their own release can go on with it.
 */
gw_status gw_state_read(gw_coordinator *c, gw_bytes state, gw_error *err)
{
    static record_coder *const coders[KINDS] = {
        [JOB] = gw_code_stored_job,           [VIEW] = gw_code_stored_view,
        [SAVER] = gw_code_stored_saver,       [TRAINER] = gw_code_stored_trainer,
        [SERVER] = gw_code_stored_server,     [MESSAGES] = gw_code_stored_all_messages,
        [PROGRESS] = gw_code_stored_progress, [ENTRY] = gw_code_stored_entry};
    gw_codec all = gw_reader(state);
    state_origin origin;
    take_origin(&all, &origin);
    while (all.left) {
        uint8_t kind;
        uint32_t index;
        gw_fields f = take(&all, &kind, &index);
        gw_fields_require(&f, kind < KINDS && coders[kind]);
        if (!f.codec.failed && (kind != MESSAGES || origin.protocol == GW_PROTOCOL))
            coders[kind](&f, c, index);
        if (!gw_fields_end(&f))
            return gw_fail(err, GW_ERR_STORAGE, "record %u of kind %u makes no sense", index, kind);
    }
    if ((!c->job.placed && c->job.phase != GW_JOINING && c->job.phase != GW_ENDED) ||
        !gw_catalog_index(&c->catalog))
        return gw_fail(err, GW_ERR_STORAGE, "its records do not fit together");
    if (origin.protocol != GW_PROTOCOL)
        gw_log(
            c->job.log, GW_LOG_WARNING,
            "the stored job's members speak protocol %u and this gradwire speaks %d, so they "
            "cannot come back; if they still run, start the coordinator of their release instead",
            origin.protocol, GW_PROTOCOL);
    return GW_OK;
}
