#include "perf/fabric/serve.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/os/process.h"
#include "perf/fabric/print.h"
#include "server/runtime/server.h"

enum { CHUNK_UNIT = 64, LARGEST_CHUNK = 4 << 20 };

typedef struct program {
    gw_process process;
    gw_server server;
} program;

static void on_signal(gw_process *process, int number)
{
    if (number != SIGCHLD)
        gw_server_stop(&GW_OWNER(process, program, process)->server, gw_signal_name(number));
}

static uint64_t chunk_for(uint64_t size)
{
    uint64_t as_fp32 = gw_fabric_dtype(size) == GW_F32 ? size : 2 * size;
    return GW_MIN((as_fp32 + CHUNK_UNIT - 1) / CHUNK_UNIT * CHUNK_UNIT, (uint64_t)LARGEST_CHUNK);
}

/*
 * Makes `job` that of one server and --clients trainers. chunk_size follows -s only if that is
 * large: a small message fits the usual chunk, and a client may well ask for larger ones.
 */
static gw_status describe_job(const gw_fabric_options *o, gw_settings *job, gw_error *err)
{
    gw_logger log = {.level = GW_LOG_WARNING, .who = "perf"};
    if (gw_perf_set(job, "servers", err, "1") ||
        gw_perf_set(job, "trainers", err, "%" PRIu64, o->clients) ||
        gw_settings_finish(job, &log, err))
        return err->status;
    *job->net.coordinator = '\0';
    if (!gw_settings_given(job, "chunk_size") && o->size >= 65536)
        job->job.chunk_size = chunk_for(o->size);

    gw_address at = {"", (uint16_t)o->port};
    if (*job->net.listen && gw_address_parse_or(job->net.listen, at.port, &at, err))
        return err->status;
    if (!*job->net.listen && !*job->net.token && !job->net.insecure)
        at = gw_loopback_address(at.port);
    gw_address_format(&at, job->net.listen);
    return GW_OK;
}

static gw_status attach_offer(const gw_fabric_options *o, const gw_server *server, gw_error *err)
{
    json_t *offer =
        json_pack("{ss sb sf sf sI sI sI sb s{sf sf sf sf}}", "test", o->test->name, "verify",
                  o->verify, "min_gbps", o->min_gbps, "min_mpps", o->limit_msgrate, "chunk_size",
                  (json_int_t)server->settings.job.chunk_size, "streams",
                  (json_int_t)server->settings.net.streams, "engines",
                  (json_int_t)server->settings.server.engines, "bidirectional", o->bidirectional,
                  "for_clients", "-a", (double)o->all, "-n", (double)o->iters, "-D",
                  gw_seconds(o->duration), "-t", (double)o->tx_depth);
    char *text = json_dumps(offer, JSON_COMPACT);
    json_decref(offer);
    if (!text)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    for (uint32_t rank = 0; rank < o->clients; rank++)
        gw_coordinator_attach(server->service.coordinator, rank,
                              (gw_bytes){text, (uint32_t)strlen(text)});
    free(text);
    return GW_OK;
}

static void announce(const gw_fabric_options *o, const gw_server *server)
{
    char address[GW_ADDRESS_BYTES];
    gw_address at = gw_endpoint_address(&server->listener.at);
    gw_address_format(&at, address);
    fprintf(stderr, "Waiting for %" PRIu64 " client%s; listening on %s\n", o->clients,
            o->clients == 1 ? "" : "s", address);
    if (!*server->settings.net.token && !server->settings.net.insecure)
        fputs("Only this host can connect. For others, set GW_TOKEN to the same secret on both "
              "sides, or pass --insecure here on a network that you trust.\n",
              stderr);
    if (*o->use_cuda)
        fputs("--use_cuda applies to clients: a server keeps parameters in host memory.\n", stderr);
}

static gw_status print_report(const gw_fabric_options *o, const gw_server *server, gw_error *err)
{
    gw_bytes text = gw_coordinator_attached(server->service.coordinator, 0);
    json_t *report = json_loadb(text.data, text.size, 0, NULL), *row;
    const json_t *rows = json_object_get(report, "all_results");
    gw_status status = GW_OK;
    size_t i;
    if (json_array_size(rows)) {
        gw_fabric_print_heading(o, json_object_get(report, "test_info"));
        json_array_foreach (rows, i, row)
            gw_fabric_print_row(o, row);
        status = gw_fabric_finish(o, report, err);
    }
    json_decref(report);
    return status;
}

static gw_status serve(const gw_fabric_options *o, program *p, gw_error *err)
{
    if (attach_offer(o, &p->server, err))
        return err->status;
    gw_coordinator_let_ranks_race(p->server.service.coordinator);
    announce(o, &p->server);
    gw_loop_run(&p->process.loop);
    gw_status status = print_report(o, &p->server, err);
    return p->server.outcome.status ? gw_fail(err, GW_ERR_JOB, "%s", p->server.outcome.text)
                                    : status;
}

gw_status gw_fabric_serve(const gw_fabric_options *options, const gw_settings *job, gw_error *err)
{
    static program p;
    gw_settings settings = *job;
    *settings.server.etcd = *settings.server.state_dir =
        '\0'; /* no standby could take the benchmark over */
    settings.job.coordinator_wait = 0;
    if (describe_job(options, &settings, err) || gw_process_init(&p.process, on_signal, err))
        return err->status;
    gw_status status = gw_server_start(&p.server, &p.process.loop, &settings, err);
    if (!status)
        status = serve(options, &p, err);
    gw_server_destroy(&p.server);
    gw_process_destroy(&p.process);
    return status;
}
