#include "server/coordinator/status/report.h"

#include <stdlib.h>
#include <string.h>

#include "common/proto/sparse.h"
#include "common/proto/view.h"
#include "server/coordinator/control/gauges.h"
#include "server/coordinator/control/modules.h"
#include "server/coordinator/control/servers.h"
#include "server/coordinator/control/waits.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/members/layout.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/sync/rounds.h"
#include "server/coordinator/tensors/catalog.h"

static const char *const presences[] = {"absent", "live", "closed", "dead"};

/* A message may have been cut in the middle of a character, or quote a path that is not UTF-8. */
static json_t *text_or_null(const char *text)
{
    char escaped[2 * PATH_MAX];
    if (!text || !*text)
        return json_null();
    if (gw_utf8_valid(text))
        return json_string(text);
    gw_escape(escaped, sizeof escaped, text);
    return json_string(escaped);
}

static void set_count(json_t *object, const char *key, uint64_t value)
{
    json_object_set_new(object, key, json_integer((json_int_t)value));
}

static void set_real(json_t *object, const char *key, double value)
{
    json_object_set_new(object, key, json_real(value));
}

static void set_seconds(json_t *object, const char *key, gw_time value)
{
    set_real(object, key, gw_seconds(value));
}

/* ---- Members ---- */

/* False at the end of the list, or at an item that is malformed. */
static bool next_path(gw_codec *list, gw_data_path *path)
{
    if (gw_codec_more(list))
        gw_code_data_path(list, path);
    else
        gw_code_require(list, false);
    if (list->failed)
        *path = (gw_data_path){0};
    return !list->failed;
}

static json_t *describe_names(const gw_data_path *path)
{
    json_t *array = json_array();
    for (size_t i = 0; i < GW_MAX_PATH_NAMES; i++)
        if (path->names[i] && *path->names[i])
            json_array_append_new(array, text_or_null(path->names[i]));
    return array;
}

static json_t *describe_member(const gw_member *m)
{
    gw_codec list = gw_reader(gw_buf_bytes(&m->transport));
    gw_data_path path;
    next_path(&list, &path);
    json_t *object = json_object();
    set_count(object, m->role == GW_ROLE_TRAINER ? "rank" : "index", m->index);
    json_object_set_new(object, "state", json_string(presences[m->presence]));
    json_object_set_new(object, "host", text_or_null(m->host));
    json_object_set_new(object, "pid", m->process ? json_integer(m->pid) : json_null());
    json_object_set_new(object, "transport", text_or_null(gw_data_path_text(&path).text));
    json_object_set_new(object, "transports", describe_names(&path));
    json_object_set_new(object, "transport_reason", text_or_null(path.reason));
    return object;
}

static json_t *describe_devices(const gw_buf *devices)
{
    json_t *array = json_array();
    gw_data_path path;
    for (gw_codec list = gw_reader(gw_buf_bytes(devices)); next_path(&list, &path);) {
        json_t *object = json_object();
        json_object_set_new(object, "device", text_or_null(path.device));
        json_object_set_new(object, "path", text_or_null(gw_data_path_text(&path).text));
        json_object_set_new(object, "paths", describe_names(&path));
        json_object_set_new(object, "reason", text_or_null(path.reason));
        json_array_append_new(array, object);
    }
    return array;
}

static void add_round_site(json_t *object, const gw_round_site *site)
{
    static const char *const uploads[] = {"none", "sending", "whole", "failed"};
    json_object_set_new(object, "upload", json_string(uploads[site->upload]));
    json_object_set_new(object, "counted", json_boolean(site->counted));
    set_real(object, "counted_weight", site->counted_weight);
    set_count(object, "rounds_counted", site->rounds);
}

static json_t *describe_trainer(const gw_coordinator *c, const gw_member *m)
{
    json_t *object = describe_member(m);
    set_count(object, "incarnation", m->incarnation);
    json_object_set_new(object, "in_barrier", json_boolean(m->in_barrier));
    set_seconds(object, "awaited_seconds", gw_rank_delay(&c->gauges, m->index));
    set_real(object, "awaited_share", gw_rank_delay_share(&c->gauges, m->index));
    json_object_set_new(object, "devices", describe_devices(&m->devices));
    if (gw_in_rounds(&c->job))
        add_round_site(object, &c->rounds.sites[m->index]);
    return object;
}

json_t *gw_describe_engines(const gw_report *reports, uint32_t count)
{
    gw_report sum = {0};
    for (uint32_t i = 0; reports && i < count; i++) {
        const gw_report *engine = &reports[i];
        sum.resident_bytes = GW_MAX(sum.resident_bytes, engine->resident_bytes);
        sum.updates += engine->updates;
        sum.late_pushes += engine->late_pushes;
        sum.bytes_in += engine->bytes_in;
        sum.bytes_out += engine->bytes_out;
        sum.bytes_copied += engine->bytes_copied;
        sum.model_bytes += engine->model_bytes;
        sum.held_bytes += engine->held_bytes;
        sum.regions += engine->regions;
        sum.time.accumulate += engine->time.accumulate;
        sum.time.update += engine->time.update;
        sum.time.wire += engine->time.wire;
        sum.time.idle += engine->time.idle;
    }
    json_t *object = json_object();
    set_count(object, "engines", count);
    set_count(object, "updates", sum.updates);
    set_count(object, "late_pushes", sum.late_pushes);
    set_count(object, "bytes_in", sum.bytes_in);
    set_count(object, "bytes_out", sum.bytes_out);
    set_count(object, "bytes_copied", sum.bytes_copied);
    set_count(object, "model_bytes", sum.model_bytes);
    set_count(object, "held_bytes", sum.held_bytes);
    set_count(object, "resident_bytes", sum.resident_bytes);
    set_count(object, "regions", sum.regions);
    set_seconds(object, "accumulate_seconds", sum.time.accumulate);
    set_seconds(object, "update_seconds", sum.time.update);
    set_seconds(object, "wire_seconds", sum.time.wire);
    set_seconds(object, "idle_seconds", sum.time.idle);
    return object;
}

/*
 * A step goes at the pace of the server's busiest engine, so the shares of time are that engine's.
 */
static void add_rates(json_t *object, const gw_coordinator *c, uint32_t first, uint32_t count)
{
    gw_rates sum = {0}, top = {0};
    for (uint32_t i = first; i < first + count; i++) {
        gw_rates rates = gw_engine_rates(&c->gauges, i);
        sum.bytes_in += rates.bytes_in;
        sum.bytes_out += rates.bytes_out;
        if (rates.accumulate + rates.update + rates.wire > top.accumulate + top.update + top.wire)
            top = rates;
    }
    set_real(object, "bytes_in_per_second", sum.bytes_in);
    set_real(object, "bytes_out_per_second", sum.bytes_out);
    set_real(object, "accumulate_share", top.accumulate);
    set_real(object, "update_share", top.update);
    set_real(object, "wire_share", top.wire);
}

static json_t *describe_server(const gw_coordinator *c, const gw_member *m)
{
    const gw_job *job = &c->job;
    const gw_view_server *server = &job->view.servers[m->index];
    uint32_t first = gw_view_first_engine(&job->view, m->index);
    gw_layout_counts counts =
        job->placed ? gw_layout_count(&job->view, m->index) : (gw_layout_counts){0};
    json_t *object = describe_member(m);
    json_t *counters =
        gw_describe_engines(job->placed ? c->gauges.reports + first : NULL, server->engines);
    json_object_set_new(object, "address", text_or_null(server->address));
    json_object_set_new(object, "draining", json_boolean(server->state == GW_DRAINING));
    set_count(object, "partitions", counts.owned);
    set_count(object, "backups", counts.backed);
    json_object_update(object, counters);
    json_decref(counters);
    add_rates(object, c, first, server->engines);
    return object;
}

static json_t *describe_all(const gw_coordinator *c, const gw_member *members, uint32_t count,
                            json_t *(*describe)(const gw_coordinator *, const gw_member *))
{
    json_t *array = json_array();
    for (uint32_t i = 0; i < count; i++)
        json_array_append_new(array, describe(c, &members[i]));
    return array;
}

/* ---- Tensors ---- */

static void add_table(json_t *object, gw_table_size size, uint32_t width)
{
    set_count(object, "bytes", size.rows * width * sizeof(float));
    set_count(object, "rows", size.rows);
    set_count(object, "candidates", size.candidates);
    set_count(object, "counted_bytes", size.bytes);
    set_count(object, "refused_rows", size.refused);
}

static json_t *describe_tensor(const gw_coordinator *c, const gw_entry *entry, bool reported)
{
    char declaration[2 * GW_OPTIONS_TEXT];
    gw_spec_describe(&entry->spec, declaration, sizeof declaration);
    json_t *object = json_pack("{s:s, s:s}", "name", entry->spec.name, "declaration", declaration);
    set_count(object, "bytes", gw_spec_bytes(&entry->spec));
    if (entry->spec.sparse)
        add_table(object, gw_table_total(&c->gauges, entry->id), gw_table_width(&entry->spec));
    if (reported)
        set_count(object, "step", entry->step);
    return object;
}

static void add_tensors(json_t *root, const gw_coordinator *c, size_t most)
{
    json_t *array = json_array();
    uint64_t count = 0, stored = 0, stored_bytes = 0;
    for (size_t id = 0; id < gw_entry_count(&c->catalog); id++) {
        const gw_entry *entry = gw_entry_at(&c->catalog, id);
        if (!entry || entry->state != GW_MADE || entry->pending || entry->target)
            continue;
        stored += entry->spec.stored;
        stored_bytes += entry->spec.stored ? gw_spec_bytes(&entry->spec) : 0;
        if (!entry->spec.stored && count++ < most)
            json_array_append_new(array, describe_tensor(c, entry, count <= GW_REPORTED_TENSORS));
    }
    set_count(root, "stored_count", stored);
    set_count(root, "stored_bytes", stored_bytes);
    set_count(root, "tensor_count", count);
    json_object_set_new(root, "tensors", array);
}

/* ---- The job ---- */

static json_t *describe_waits(const gw_coordinator *c)
{
    gw_wait_note notes[GW_MAX_WAITS];
    size_t count = gw_waits_list(c, notes);
    json_t *array = json_array();
    for (const gw_wait_note *note = notes; note < notes + count; note++) {
        json_t *ranks = json_array();
        for (size_t i = 0; i < GW_MIN((size_t)note->ranks.count, GW_LENGTH(note->ranks.first)); i++)
            json_array_append_new(ranks, json_integer(note->ranks.first[i]));
        json_array_append_new(array, json_pack("{s:o, s:f, s:o}", "text", text_or_null(note->text),
                                               "seconds", gw_seconds(note->age), "ranks", ranks));
    }
    return array;
}

/* A bucket counts the pushes above the bound of the one before it. The last has no `up_to`. */
static json_t *describe_staleness(const gw_coordinator *c)
{
    gw_staleness all = {0};
    uint64_t pushes = 0;
    json_t *object = json_object(), *buckets = json_array();
    for (uint32_t i = 0; c->job.placed && i < c->job.view.engine_count; i++)
        gw_staleness_merge(&all, &c->gauges.reports[i].staleness);
    for (unsigned i = 0; i < GW_STALENESS_BUCKETS; i++) {
        json_t *bucket = json_pack("{s:n}", "up_to");
        if (i < GW_STALENESS_BUCKETS - 1)
            set_count(bucket, "up_to", gw_staleness_edge(i));
        set_count(bucket, "count", all.pushes[i]);
        json_array_append_new(buckets, bucket);
        pushes += all.pushes[i];
    }
    set_count(object, "count", pushes);
    set_count(object, "sum", all.sum);
    set_count(object, "max", all.max);
    json_object_set_new(object, "buckets", buckets);
    return object;
}

static const char *state_of(const gw_coordinator *c)
{
    static const char *const phases[] = {"joining", "restoring", "running", "lingering",
                                         "finished"};
    return c->job.outcome.failure.status ? "failed"
           : c->job.view.paused          ? "paused"
                                         : phases[c->job.phase];
}

json_t *gw_describe_job(const gw_coordinator *c, size_t most_tensors)
{
    const gw_job *job = &c->job;
    const gw_error *failure = &job->outcome.failure;
    gw_layout_counts counts = gw_servers_count(c);
    json_t *root = json_pack("{s:s}", "state", state_of(c));
    set_count(root, "view", job->view.number);
    if (job->settings->job.max_trainers)
        set_count(root, "max_trainers", job->settings->job.max_trainers);
    set_count(root, "replicas", job->settings->job.replicas);
    set_count(root, "partitions_copying", counts.copying);
    set_count(root, "partitions_without_backup", counts.unprotected);
    set_count(root, "step", gw_job_step(&c->gauges));
    if (gw_in_rounds(job))
        set_count(root, "round", c->rounds.open);
    set_real(root, "steps_per_second", gw_steps_per_second(&c->gauges));
    json_object_set_new(root, "failure", text_or_null(failure->status ? failure->text : NULL));
    json_object_set_new(root, "checkpoint", text_or_null(c->saver.last));
    json_object_set_new(
        root, "servers",
        describe_all(c, c->members.servers, c->members.server_count, describe_server));
    json_object_set_new(
        root, "trainers",
        describe_all(c, c->members.trainers, c->members.trainer_count, describe_trainer));
    add_tensors(root, c, most_tensors);
    json_object_set_new(root, "staleness", describe_staleness(c));
    json_object_set_new(root, "waiting", describe_waits(c));
    return root;
}

char *gw_status_json(const gw_coordinator *c)
{
    json_t *root = gw_describe_job(c, SIZE_MAX);
    char *text = json_dumps(root, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    json_decref(root);
    return text;
}

void gw_status_send(gw_coordinator *c, gw_caller *caller)
{
    char *json = gw_status_json(c);
    gw_msg answer = gw_outcome_msg(GW_MSG_STATUS, json ? GW_OK : GW_ERR_LIMIT,
                                   json ? json : "the coordinator ran out of memory");
    gw_conn_send(caller->conn, &answer);
    free(json);
    caller->since = gw_now(&c->job);
    caller->watching = c->job.phase != GW_ENDED;
}
