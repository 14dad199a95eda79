#include "perf/fabric/command.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/list.h"
#include "common/config/typed.h"
#include "common/os/net.h"
#include "perf/fabric/client.h"
#include "perf/fabric/foreign.h"
#include "perf/fabric/serve.h"

static const gw_fabric_test tests[] = {{"push_bw", "Push BW Test", true, false},
                                       {"pull_bw", "Pull BW Test", false, false},
                                       {"push_lat", "Push Latency Test", true, true},
                                       {"pull_lat", "Pull Latency Test", false, true}};
static const char *const outputs[] = {"all", "bandwidth", "message_rate", "latency", NULL};

#define ROW(...) GW_LONG_OPTION(gw_fabric_options, __VA_ARGS__)
#define FLAG(...) GW_SHORT_OPTION(gw_fabric_options, __VA_ARGS__)

static const gw_setting rows[] = {
    ROW(host, ADDRESS, NULL, NULL, .min = 0), /* another way to give the operand */
    FLAG('p', port, COUNT, "18515", "The server's port.", .max = 65535),
    FLAG('d', ib_dev, TEXT, NULL, "The RDMA device. It implies --transport rdma.", .min = 0),
    FLAG('i', ib_port, COUNT, NULL, "That device's port.", .max = 255),
    FLAG('q', qp, COUNT, NULL, "Streams in each tcp lane; give it to the server.", .max = 1e6),
    FLAG('T', tos, COUNT, NULL, "Sets rdma_traffic_class.", .max = 255),
    ROW(tclass, COUNT, NULL, "The same.", .max = 255),
    FLAG('u', qp_timeout, COUNT, NULL, "Sets rdma_timeout, to 4.096 us times 2 to this power.",
         .min = 8, .max = 29),
    ROW(clients, COUNT, "1", "How many clients the server waits for.", .min = 1,
        .max = GW_FABRIC_MAX_CLIENTS),
    FLAG('s', size, SIZE, NULL, "Bytes in a message. Default: 65536, or 2 for latency.",
         .max = 0x1p32),
    FLAG('a', all, BOOL, NULL, "Run every power of two from 2 to 2^23.", .min = 0),
    FLAG('n', iters, COUNT, NULL, "Messages. Default: 5000 for push_bw, otherwise 1000.",
         .max = 1e8),
    FLAG('D', duration, DURATION, NULL, "Run for this many seconds instead.", .max = 1e7),
    FLAG('t', tx_depth, COUNT, NULL, "Messages in flight. Default: 128, or 1 for latency.",
         .max = 16384),
    FLAG('b', bidirectional, BOOL, NULL, "Push and pull each message, and count both.", .min = 0),
    ROW(verify, BOOL, NULL, "Check the data. It lowers the rate.", .min = 0),
    ROW(min_gbps, REAL, NULL, "Fail below this average rate, at the largest size.", .max = 1e9),
    FLAG('w', limit_bw, REAL, NULL, "The same, in the table's unit.", .max = 1e12),
    FLAG('y', limit_msgrate, REAL, NULL, "Fail below this many million messages a second.",
         .max = 1e9),
    ROW(use_cuda, TEXT, NULL, "Keep the client's buffers on this CUDA device.", .min = 0),
    ROW(use_cuda_dmabuf, BOOL, NULL, "Insist that the NIC reaches them through dma-buf.", .min = 0),
    ROW(report_gbits, BOOL, NULL, "Print Gb/sec instead of MiB/sec.", .min = 0),
    FLAG('N', noPeak, BOOL, NULL, "Leave out the peak rate.", .min = 0),
    ROW(output, CHOICE, NULL, "Print only the bandwidth, message_rate or latency.",
        .choices = outputs),
    ROW(out_json, BOOL, NULL, "Write the result as JSON too.", .min = 0),
    ROW(out_json_file, PATH, "perftest_out.json", "Where to.", .min = 0),
};

static const char about[] =
    "Measures the path between trainers and a server, with perftest's flags and columns. Start it\n"
    "with no host on one node, and with that node's name on another. Between hosts, give both the\n"
    "same GW_TOKEN. Any setting is an option too, such as --transport and --engines.";

static gw_status check_traffic(const gw_fabric_options *o, gw_error *err)
{
    if (o->size % 2)
        return gw_fail(err, GW_ERR_INVALID, "-s must be even: the smallest element has 2 bytes");
    if (o->iters && o->duration)
        return gw_fail(err, GW_ERR_INVALID, "give -n or -D, not both");
    if (o->iters && o->iters < 5)
        return gw_fail(err, GW_ERR_INVALID, "-n must be at least 5");
    if (o->test->latency &&
        (o->tx_depth > 1 || o->bidirectional || o->min_gbps || o->limit_bw || o->limit_msgrate))
        return gw_fail(err, GW_ERR_INVALID,
                       "-t, -b and limits on the rate are for push_bw and pull_bw");
    if (o->output && o->test->latency != (o->output == GW_PRINT_LATENCY))
        return gw_fail(err, GW_ERR_INVALID, "%s has no --output=%s", o->test->name,
                       outputs[o->output]);
    return GW_OK;
}

static gw_status check_devices(const gw_fabric_options *o, gw_error *err)
{
    if (o->ib_port > 1 && !*o->ib_dev)
        return gw_fail(err, GW_ERR_INVALID, "-i needs -d, to say whose port it is");
    if (o->use_cuda_dmabuf && !*o->use_cuda)
        return gw_fail(err, GW_ERR_INVALID, "--use_cuda_dmabuf needs --use_cuda=DEVICE");
    if (strlen(o->use_cuda) > 4 || o->use_cuda[strspn(o->use_cuda, "0123456789")])
        return gw_fail(err, GW_ERR_INVALID, "--use_cuda takes a device's number, from 0");
    return GW_OK;
}

static void fill_defaults(gw_fabric_options *o)
{
    const gw_fabric_test *test = o->test;
    if (o->all || !o->size)
        o->size = o->all ? GW_FABRIC_LARGEST : test->latency ? 2 : 65536;
    if (*o->host && !o->iters && !o->duration)
        o->iters = test->pushes && !test->latency ? 5000 : 1000;
    if (*o->host && !o->tx_depth)
        o->tx_depth = test->latency ? 1 : 128;
    o->min_gbps = GW_MAX(o->min_gbps, o->limit_bw / (o->report_gbits ? 1 : GW_MIB_PER_GB));
}

static gw_status set_device(const gw_fabric_options *o, gw_settings *job, gw_error *err)
{
    if (!gw_settings_given(job, "transport") && gw_perf_set(job, "transport", err, "rdma"))
        return err->status;
    return o->ib_port ? gw_perf_set(job, "rdma_devices", err, "%s:%" PRIu64, o->ib_dev, o->ib_port)
                      : gw_perf_set(job, "rdma_devices", err, "%s", o->ib_dev);
}

static gw_status set_lanes(const gw_fabric_options *o, gw_settings *job, gw_error *err)
{
    uint64_t class = GW_MAX(o->tos, o->tclass), timeout = UINT64_C(4096) << o->qp_timeout;
    if (o->tos && o->tclass && o->tos != o->tclass)
        return gw_fail(err, GW_ERR_INVALID, "-T and --tclass are one setting here; give only one");
    if ((class && gw_perf_set(job, "rdma_traffic_class", err, "%" PRIu64, class)) ||
        (o->qp_timeout && gw_perf_set(job, "rdma_timeout", err, "%" PRIu64 "ns", timeout)))
        return err->status;
    return o->qp ? gw_perf_set(job, "streams", err, "%" PRIu64, o->qp) : GW_OK;
}

static gw_status run(gw_fabric_options *o, gw_settings *job, gw_error *err)
{
    static const char *const own[] = {"coordinator", "servers", "trainers", "quorum"};
    for (size_t i = 0; i < GW_LENGTH(own); i++)
        if (gw_settings_given(job, own[i]))
            return gw_fail(err, GW_ERR_INVALID,
                           "--%s does not apply: there is one server, which waits for --clients",
                           own[i]);
    if (check_traffic(o, err) || check_devices(o, err) || (*o->ib_dev && set_device(o, job, err)) ||
        (o->use_cuda_dmabuf && gw_perf_set(job, "device_path", err, "direct")) ||
        set_lanes(o, job, err))
        return err->status;
    fill_defaults(o);
    return (*o->host ? gw_fabric_run_client : gw_fabric_serve)(o, job, err);
}

static gw_status read_host(const char *operand, gw_fabric_options *o, gw_error *err)
{
    return operand ? gw_typed_read(GW_TYPE_ADDRESS, "host", operand, o->host, sizeof o->host, err)
                   : GW_OK;
}

static int run_command(const gw_command *command, int argc, char **argv)
{
    static gw_fabric_options options;
    static gw_settings job;
    gw_command_line line = {.options = &options, .settings = &job};
    gw_error err;
    int status;
    for (options.test = tests; strcmp(options.test->name, argv[0]) != 0;)
        options.test++;
    gw_settings_init(&job);
    gw_settings_parse(&job, "log_level=warning step_timeout=1min", &err);
    if (!gw_perf_read_flags(command, argc, argv, &line, &status))
        return status;
    if (read_host(*line.operands, &options, &err) || run(&options, &job, &err))
        return gw_perf_failed(command, &err);
    return GW_EXIT_OK;
}

#define COMMAND(verb, what)                                                                        \
    {                                                                                              \
        .name = "perf " verb, .summary = (what),                                                   \
        .synopses = {{"gradwire perf " verb " [OPTIONS] [HOST]", NULL}}, .about = about,           \
        .options = {rows, GW_LENGTH(rows)}, .foreign = gw_perftest_flags, .runs_a_job = true,      \
        .max_operands = 1, .run = run_command                                                      \
    }

const gw_command gw_cmd_perf_push_bw =
    COMMAND("push_bw", "measure the rate from trainers to a server");
const gw_command gw_cmd_perf_pull_bw =
    COMMAND("pull_bw", "measure the rate from a server to trainers");
const gw_command gw_cmd_perf_push_lat = COMMAND("push_lat", "measure how long a push takes");
const gw_command gw_cmd_perf_pull_lat = COMMAND("pull_lat", "measure how long a pull takes");
