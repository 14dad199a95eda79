#include "perf/fabric/client.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/device/context.h"
#include "common/base/list.h"
#include "perf/fabric/join.h"
#include "perf/fabric/measure.h"
#include "perf/fabric/print.h"
#include "server/runtime/job_status.h"

typedef struct client {
    gw_fabric_options options;
    gw_settings job;
    gw_client *client;
    gw_buffers *buffers;
    json_t *offer, *report;
    gw_error *err;
} client;

static void warn_of_unused_flags(const gw_fabric_options *o, const json_t *servers)
{
    static const char *const flags[] = {"-a", "-n", "-D", "-t"};
    const double own[] = {o->all, o->iters, gw_seconds(o->duration), o->tx_depth};
    for (size_t i = 0; i < GW_LENGTH(own); i++)
        if (gw_number_at(servers, flags[i]) > 0 && gw_number_at(servers, flags[i]) != own[i])
            fprintf(stderr, "The server's %s has no effect: give it to the client.\n", flags[i]);
}

/* Reads the server's offer (serve.h). A check or a limit that either side asks for applies. */
static gw_status accept_offer(client *c)
{
    gw_fabric_options *o = &c->options;
    char text[1024];
    size_t bytes;
    if (gw_perf_call(gw_attached(c->client, text, sizeof text, &bytes), c->err))
        return c->err->status;
    c->offer = json_loadb(text, bytes, 0, NULL);
    const char *test = gw_text_at(c->offer, "test");
    if (strcmp(test, o->test->name) != 0)
        return gw_fail(c->err, GW_ERR_MISMATCH,
                       "the server runs %s and the client %s; run the same test on both sides",
                       *test ? test : "no benchmark", o->test->name);
    if (o->qp && (double)o->qp != gw_number_at(c->offer, "streams"))
        return gw_fail(c->err, GW_ERR_MISMATCH, "give -q %" PRIu64 " to the server too", o->qp);
    warn_of_unused_flags(o, json_object_get(c->offer, "for_clients"));
    o->bidirectional |= json_is_true(json_object_get(c->offer, "bidirectional"));
    o->verify |= json_is_true(json_object_get(c->offer, "verify"));
    o->min_gbps = GW_MAX(o->min_gbps, gw_number_at(c->offer, "min_gbps"));
    o->limit_msgrate = GW_MAX(o->limit_msgrate, gw_number_at(c->offer, "min_mpps"));
    return GW_OK;
}

static gw_status agree_with_other_clients(client *c)
{
    static const char *const flags[] = {"-a", "-s", "-n", "-D", "-t", "-b", "--verify"};
    const gw_fabric_options *o = &c->options;
    const double own[] = {o->all,      o->size,          o->iters, o->duration,
                          o->tx_depth, o->bidirectional, o->verify};
    double most[GW_LENGTH(own)];
    memcpy(most, own, sizeof own);
    if (gw_perf_call(gw_all_reduce(c->client, most, GW_LENGTH(most), GW_REDUCE_MAX), c->err))
        return c->err->status;
    for (size_t i = 0; i < GW_LENGTH(own); i++)
        if (own[i] != most[i])
            return gw_fail(c->err, GW_ERR_MISMATCH,
                           "the clients differ in %s; give them all the same flags", flags[i]);
    return gw_perf_call(gw_barrier(c->client), c->err);
}

/* This client's entry among the status's trainers. */
static const json_t *own_entry(const client *c, const json_t *status)
{
    return json_array_get(json_object_get(status, "trainers"), (size_t)gw_rank(c->client));
}

/* The GPU that has this client's buffers, or NULL. */
static const json_t *own_device(const client *c, const json_t *status)
{
    return json_array_get(json_object_get(own_entry(c, status), "devices"), 0);
}

/* "host", or a device and the path that the library chose for it: "cuda:0, dma-buf". */
static gw_words describe_memory(const json_t *device)
{
    gw_words words = {"host"};
    if (device)
        snprintf(words.text, sizeof words.text, "%s, %s", gw_text_at(device, "device"),
                 gw_text_at(device, "path"));
    return words;
}

static json_t *test_info(const client *c, const json_t *status)
{
    const gw_fabric_options *o = &c->options;
    char name[32];
    snprintf(name, sizeof name, "%s", o->test->title);
    for (char *space; (space = strchr(name, ' '));)
        *space = '_';
    return json_pack(
        "{ss ss ss ss* si sO sO sO sI sb sb sf}", "test", name, "Transport_type",
        gw_perf_transport(status).text, "Memory", describe_memory(own_device(c, status)).text,
        "Device", *o->ib_dev ? o->ib_dev : NULL, "Clients", gw_trainers(c->client), "Engines",
        json_object_get(c->offer, "engines"), "Streams", json_object_get(c->offer, "streams"),
        "Chunk_size", json_object_get(c->offer, "chunk_size"), "TX_depth",
        (json_int_t)gw_traffic_depth(o, o->all ? 2 : o->size), "Bidirectional", o->bidirectional,
        "Verified", o->verify, "Duration", gw_seconds(o->duration));
}

static bool any_trainer_uses(const json_t *status, gw_transport_choice transport)
{
    const json_t *trainer;
    size_t i;
    json_array_foreach (json_object_get(status, "trainers"), i, trainer)
        if (gw_lists_at(trainer, "transports", gw_transport_names[transport]))
            return true;
    return false;
}

/* Fails if the job got a transport or a device path to which -q or --use_cuda_dmabuf cannot apply.
 */
static gw_status check_paths(const client *c, const json_t *status)
{
    const json_t *device = own_device(c, status);
    if (c->options.qp > 1 && !any_trainer_uses(status, GW_TRANSPORT_TCP))
        return gw_fail(c->err, GW_ERR_MISMATCH,
                       "-q sets tcp streams, but the transport is %s, with one lane to each "
                       "engine; give the server --engines instead",
                       gw_perf_transport(status).text);
    if (c->options.use_cuda_dmabuf && !gw_lists_at(device, "paths", gw_path_names[GW_PATH_DMA_BUF]))
        return gw_fail(c->err, GW_ERR_DEVICE,
                       "--use_cuda_dmabuf was given, but the memory is %s; leave the flag out to "
                       "measure that, or add --log-level info to see why",
                       describe_memory(device).text);
    return GW_OK;
}

/*
 * Adds test_info to the report and prints the heading. It follows the first measurement, because
 * only then are the transport and the device's path known.
 */
static gw_status describe(client *c)
{
    json_t *status;
    if (gw_job_status_fetch(&c->job, &status, c->err))
        return c->err->status;
    json_t *info = test_info(c, status);
    gw_status outcome = check_paths(c, status);
    json_decref(status);
    json_object_set_new(c->report, "test_info", info);
    if (!outcome)
        gw_fabric_print_heading(&c->options, info);
    return outcome;
}

static gw_status measure_sizes(client *c)
{
    const gw_fabric_options *o = &c->options;
    json_t *rows = json_object_get(c->report, "all_results"), *row;
    for (uint64_t size = o->all ? 2 : o->size; size <= o->size; size *= 2) {
        if (gw_fabric_measure(c->client, c->buffers, o, size, &row, c->err))
            return c->err->status;
        json_array_append_new(rows, row);
        if (json_array_size(rows) == 1 && describe(c))
            return c->err->status;
        gw_fabric_print_row(o, row);
    }
    return GW_OK;
}

static gw_status send_report(client *c)
{
    char *text = json_dumps(c->report, JSON_COMPACT);
    if (!text)
        return gw_fail(c->err, GW_ERR_LIMIT, "out of memory");
    gw_status status = gw_rank(c->client) ? GW_OK : gw_attach(c->client, text, strlen(text));
    free(text);
    return gw_perf_call(status ? status : gw_barrier(c->client), c->err);
}

static gw_status check_limits(const client *c)
{
    const json_t *rows = json_object_get(c->report, "all_results");
    const json_t *last = json_array_get(rows, json_array_size(rows) - 1);
    double gbps = gw_number_at(last, "BW_average"), mpps = gw_number_at(last, "MsgRate");
    if (gbps < c->options.min_gbps)
        return gw_fail(c->err, GW_ERR_LIMIT, "%.3f Gb/s is below the %g Gb/s that was asked for",
                       gbps, c->options.min_gbps);
    if (mpps < c->options.limit_msgrate)
        return gw_fail(c->err, GW_ERR_LIMIT, "%.6f Mpps is below the %g Mpps that was asked for",
                       mpps, c->options.limit_msgrate);
    return GW_OK;
}

gw_status gw_fabric_run_client(const gw_fabric_options *options, const gw_settings *job,
                               gw_error *err)
{
    client c = {.options = *options, .job = *job, .err = err};
    if (gw_fabric_join(options, &c.job, &c.client, err))
        return err->status;
    c.report = json_pack("{s[]}", "all_results");
    bool failed = accept_offer(&c) || agree_with_other_clients(&c) ||
                  gw_buffers_open(c.client, &c.options, &c.buffers, err) || measure_sizes(&c) ||
                  send_report(&c) || gw_fabric_finish(options, c.report, err) || check_limits(&c) ||
                  gw_perf_call(gw_barrier(c.client), err);
    if (failed)
        gw_abort(c.client, err->text);
    else
        failed = gw_perf_call(gw_close(c.client), err);
    gw_buffers_close(c.buffers);
    json_decref(c.offer);
    json_decref(c.report);
    return failed ? err->status : GW_OK;
}
