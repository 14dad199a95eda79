/*
 * The options of `gradwire perf push_bw`, `pull_bw`, `push_lat` and `pull_lat`. A field has the
 * name of its flag, which is perftest's where perftest has one.
 */
#ifndef GW_PERF_FABRIC_OPTIONS_H
#define GW_PERF_FABRIC_OPTIONS_H

#include "perf/support/job.h"

enum { GW_FABRIC_MAX_CLIENTS = 1024, GW_FABRIC_LARGEST = 1 << 23 };

typedef enum { GW_PRINT_ALL, GW_PRINT_BANDWIDTH, GW_PRINT_RATE, GW_PRINT_LATENCY } gw_fabric_output;

typedef struct gw_fabric_test {
    const char *name, *title;
    bool pushes, latency;
} gw_fabric_test;

typedef struct gw_fabric_options {
    const gw_fabric_test *test;

    char host[GW_SETTING_TEXT], ib_dev[GW_SETTING_TEXT];
    uint64_t port, ib_port, qp, clients;
    uint64_t tos, tclass, qp_timeout;

    uint64_t size, iters, tx_depth;
    gw_time duration;
    bool all, bidirectional, verify;
    double min_gbps, limit_bw, limit_msgrate;

    char use_cuda[GW_SETTING_TEXT];
    bool use_cuda_dmabuf;

    bool report_gbits, noPeak, out_json;
    char out_json_file[GW_SETTING_TEXT];
    uint32_t output;
} gw_fabric_options;

/* Messages are fp32 where their size allows it. */
static inline gw_dtype gw_fabric_dtype(uint64_t size)
{
    return size % sizeof(float) ? GW_BF16 : GW_F32;
}

/* MiB/s in one Gb/s. */
#define GW_MIB_PER_GB (1e9 / 8 / 0x1p20)

#endif
