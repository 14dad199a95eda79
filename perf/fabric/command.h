/*
 * The two-sided benchmarks, with perftest's flags and columns. Started without a host, one is a
 * real server that also hosts the coordinator (serve.h). Started with that server's host, it is a
 * trainer (client.h).
 */
#ifndef GW_PERF_FABRIC_COMMAND_H
#define GW_PERF_FABRIC_COMMAND_H

#include "common/config/command.h"

extern const gw_command gw_cmd_perf_push_bw;
extern const gw_command gw_cmd_perf_pull_bw;
extern const gw_command gw_cmd_perf_push_lat;
extern const gw_command gw_cmd_perf_pull_lat;

#endif
