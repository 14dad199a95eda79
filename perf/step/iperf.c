#include "perf/step/iperf.h"

#include <arpa/inet.h>
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "perf/support/benchmark.h"

#define LOOPBACK "127.0.0.1"

/* Finds a free port, since iperf3 cannot choose one itself. */
static gw_status find_port(char port[8], gw_error *err)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool failed = fd < 0 || bind(fd, (struct sockaddr *)&address, size) ||
                  getsockname(fd, (struct sockaddr *)&address, &size);
    if (failed)
        gw_error_set(err, GW_ERR_SYSTEM, "no port for iperf3: %s", gw_errno_text(errno));
    if (fd >= 0)
        close(fd);
    snprintf(port, 8, "%d", ntohs(address.sin_port));
    return failed ? GW_ERR_SYSTEM : GW_OK;
}

static bool starts_listening(FILE *output)
{
    char line[256];
    while (fgets(line, sizeof line, output))
        if (strstr(line, "listening"))
            return true;
    return false;
}

static gw_status run_client(const char *port, int streams, double *bits_per_second, gw_error *err)
{
    char count[16];
    snprintf(count, sizeof count, "%d", streams);
    const char *const argv[] = {"iperf3", "-c", LOOPBACK, "-p", port, "-P",
                                count,    "-t", "1",      "-J", NULL};
    json_t *report;
    if (gw_perf_run_for_json("iperf3", argv, &report, err))
        return err->status;
    int missing = json_unpack(report, "{s{s{sF}}}", "end", "sum_received", "bits_per_second",
                              bits_per_second);
    json_decref(report);
    return missing ? gw_fail(err, GW_ERR_SYSTEM, "iperf3 reported no rate") : GW_OK;
}

gw_status gw_iperf_measure(int streams, double *bits_per_second, gw_error *err)
{
    char port[8];
    const char *const argv[] = {"iperf3", "-s", "-1",           "-B", LOOPBACK,
                                "-p",     port, "--forceflush", NULL};
    pid_t server;
    FILE *output;
    if (find_port(port, err) || gw_perf_start(argv, &server, &output, err))
        return err->status;
    gw_status status = starts_listening(output)
                           ? run_client(port, streams, bits_per_second, err)
                           : gw_fail(err, GW_ERR_SYSTEM, "iperf3's server did not start");
    kill(server, SIGKILL);
    gw_child_wait(server, output);
    return status;
}
