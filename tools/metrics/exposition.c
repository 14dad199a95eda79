#include "tools/metrics/exposition.h"

#include <stdio.h>
#include <string.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "common/config/spec.h"

/* An array of the status, and the label that tells its items apart. */
typedef struct family {
    const char *array, *label, *key;
} family;

static const family servers = {"servers", "server", "index"},
                    trainers = {"trainers", "rank", "rank"},
                    tensors = {"tensors", "tensor", "name"};

typedef struct metric {
    const char *name; /* that of a counter ends in _total */
    const family *family;
    const char *key;
    const char *help;
    const char *label; /* if the value is text: it goes in this label, and the sample is 1 */
} metric;

static const metric metrics[] = {
    {"build_info", NULL, "version", "The release of this process.", "version"},
    {"ready", NULL, "ready", "Whether /readyz answers 200.", NULL},
    {"job_state", NULL, "state", "The state of the job.", "state"},
    {"job_step", NULL, "step", "The furthest step of any tensor.", NULL},
    {"job_round", NULL, "round", "The open round.", NULL},
    {"job_view", NULL, "view", "Rises whenever a member comes or goes.", NULL},
    {"job_tensors", NULL, "tensor_count", "Tensors that are declared.", NULL},
    {"job_wait_seconds", NULL, "longest_wait", "How long the longest open wait has lasted.", NULL},
    {"job_partitions_without_backup", NULL, "partitions_without_backup",
     "Partitions that one server's death would lose.", NULL},
    {"job_partitions_copying", NULL, "partitions_copying", "Copies that are being made.", NULL},
    {"trainer_state", &trainers, "state", "The state of a rank.", "state"},
    {"trainer_transport", &trainers, "transport", "What a rank's lanes use.", "transport"},
    {"trainer_incarnations_total", &trainers, "incarnation", "Processes that have held a rank.",
     NULL},
    {"trainer_awaited_seconds_total", &trainers, "awaited_seconds",
     "Time that steps have waited for a rank after the fastest.", NULL},
    {"site_upload", &trainers, "upload", "How a site's upload for the open round stands.", "state"},
    {"site_counted", &trainers, "counted", "Whether a site counted in the last round.", NULL},
    {"site_weight", &trainers, "counted_weight", "The weight with which it did.", NULL},
    {"site_rounds_total", &trainers, "rounds_counted", "Rounds in which a site has counted.", NULL},
    {"server_state", &servers, "state", "The state of a server.", "state"},
    {"server_transport", &servers, "transport", "What a server offers.", "transport"},
    {"server_engines", &servers, "engines", "Engine threads.", NULL},
    {"server_partitions", &servers, "partitions", "Partitions that it owns.", NULL},
    {"server_copied_bytes_total", &servers, "bytes_copied", "Payload to other servers.", NULL},
    {"server_updates_total", &servers, "updates", "Steps closed, counted for each chunk.", NULL},
    {"server_late_pushes_total", &servers, "late_pushes", "Pushes that missed a quorum.", NULL},
    {"server_received_bytes_total", &servers, "bytes_in", "Payload from trainers.", NULL},
    {"server_sent_bytes_total", &servers, "bytes_out", "Payload to trainers.", NULL},
    {"server_model_bytes", &servers, "model_bytes", "Values, optimizer state and partial sums.",
     NULL},
    {"server_held_bytes", &servers, "held_bytes", "Old versions that are still held.", NULL},
    {"server_resident_bytes", &servers, "resident_bytes", "The process's resident memory.", NULL},
    {"server_accumulate_seconds_total", &servers, "accumulate_seconds",
     "Engine time spent checking and summing gradients.", NULL},
    {"server_update_seconds_total", &servers, "update_seconds",
     "Engine time spent in the optimizer.", NULL},
    {"server_wire_seconds_total", &servers, "wire_seconds", "Engine time spent on transfers.",
     NULL},
    {"server_idle_seconds_total", &servers, "idle_seconds", "Engine time spent waiting.", NULL},
    {"tensor_step", &tensors, "step", "Steps that a tensor has closed.", NULL},
    {"tensor_bytes", &tensors, "bytes", "The size of a tensor's values.", NULL},
    {"table_rows", &tensors, "rows", "Rows that a table stores.", NULL},
    {"table_candidates", &tensors, "candidates", "Ids that a table is counting for admission.",
     NULL},
    {"table_counted_bytes", &tensors, "counted_bytes", "What counts against a table's max_memory.",
     NULL},
    {"table_refused_rows_total", &tensors, "refused_rows", "Times that a new row did not fit.",
     NULL},
};

static void put(gw_buf *out, const char *text)
{
    gw_buf_add(out, text, strlen(text));
}

static void put_number(gw_buf *out, const json_t *value)
{
    char text[32];
    if (json_is_real(value))
        snprintf(text, sizeof text, "%.15g", json_real_value(value));
    else
        snprintf(text, sizeof text, "%" JSON_INTEGER_FORMAT,
                 json_is_true(value) ? 1 : json_integer_value(value));
    put(out, text);
}

/* Control characters become \xNN, as in the log, since this text may be shown in a terminal. */
static void put_label(gw_buf *out, const char *before, const char *name, const json_t *value)
{
    char text[4 * GW_MAX_NAME + 1] = "";
    put(out, before);
    put(out, name);
    put(out, "=\"");
    if (!json_is_string(value))
        put_number(out, value);
    else
        gw_escape(text, sizeof text, json_string_value(value));
    for (const char *at = text; *at; at++) {
        if (*at == '\\' || *at == '"')
            put(out, "\\");
        gw_buf_add(out, at, 1);
    }
    put(out, "\"");
}

static void put_sample(gw_buf *out, const metric *m, const json_t *item, const json_t *value)
{
    put(out, "gradwire_");
    put(out, m->name);
    if (m->family)
        put_label(out, "{", m->family->label, json_object_get(item, m->family->key));
    if (m->label)
        put_label(out, m->family ? "," : "{", m->label, value);
    put(out, m->family || m->label ? "} " : " ");
    put_number(out, m->label ? json_true() : value);
    put(out, "\n");
}

static void put_heading(gw_buf *out, const metric *m)
{
    char text[256];
    snprintf(text, sizeof text, "# HELP gradwire_%s %s\n# TYPE gradwire_%s %s\n", m->name, m->help,
             m->name, strstr(m->name, "_total") ? "counter" : "gauge");
    put(out, text);
}

static void put_metric(gw_buf *out, const metric *m, const json_t *status)
{
    const json_t *array = m->family ? json_object_get(status, m->family->array) : NULL;
    size_t start = out->size;
    for (size_t i = 0; i < (m->family ? json_array_size(array) : 1); i++) {
        const json_t *item = m->family ? json_array_get(array, i) : status;
        const json_t *value = json_object_get(item, m->key);
        if (!value || json_is_null(value))
            continue;
        if (out->size == start)
            put_heading(out, m);
        put_sample(out, m, item, value);
    }
}

static void put_staleness(gw_buf *out, const json_t *histogram)
{
    const json_t *bucket;
    size_t i;
    json_int_t pushes = 0;
    char text[32];
    put(out, "# HELP gradwire_staleness_updates Updates between a trainer's last pull and its "
             "asynchronous push.\n# TYPE gradwire_staleness_updates histogram\n");
    json_array_foreach (json_object_get(histogram, "buckets"), i, bucket) {
        const json_t *edge = json_object_get(bucket, "up_to");
        pushes += json_integer_value(json_object_get(bucket, "count"));
        put(out, "gradwire_staleness_updates_bucket{le=\"");
        if (json_is_integer(edge))
            put_number(out, edge);
        else
            put(out, "+Inf");
        snprintf(text, sizeof text, "\"} %" JSON_INTEGER_FORMAT "\n", pushes);
        put(out, text);
    }
    put(out, "gradwire_staleness_updates_sum ");
    put_number(out, json_object_get(histogram, "sum"));
    put(out, "\ngradwire_staleness_updates_count ");
    put_number(out, json_object_get(histogram, "count"));
    put(out, "\n");
}

static double longest_wait(const json_t *waits)
{
    double longest = 0;
    for (size_t i = 0; i < json_array_size(waits); i++)
        longest =
            GW_MAX(longest, json_real_value(json_object_get(json_array_get(waits, i), "seconds")));
    return longest;
}

void gw_expose(const json_t *status, gw_buf *out)
{
    json_t *all = json_copy((json_t *)status), *waits = json_object_get(all, "waiting");
    json_object_set_new(all, "version", json_string(GW_VERSION));
    if (waits)
        json_object_set_new(all, "longest_wait", json_real(longest_wait(waits)));
    for (size_t i = 0; i < GW_LENGTH(metrics); i++)
        put_metric(out, &metrics[i], all);
    if (json_object_get(all, "staleness"))
        put_staleness(out, json_object_get(all, "staleness"));
    json_decref(all);
}
