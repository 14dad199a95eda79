/*
 * What the parts of `gradwire perf push_bw`, `pull_bw`, `push_lat` and `pull_lat` share. The side
 * with no host is a real server with the job's coordinator, and each client is a trainer.
 */
#ifndef GW_PERF_FABRIC_H
#define GW_PERF_FABRIC_H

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

extern const gw_foreign_flag gw_perftest_flags[];

gw_status gw_fabric_serve(const gw_fabric_options *options, const gw_settings *job, gw_error *err);
gw_status gw_fabric_visit(const gw_fabric_options *options, const gw_settings *job, gw_error *err);

/* Messages are fp32 where their size allows it. */
static inline gw_dtype gw_fabric_dtype(uint64_t size)
{
    return size % sizeof(float) ? GW_BF16 : GW_F32;
}

/* ---- Reports: {"test_info": {...}, "all_results": [row, ...]}, with rates in Gb/s ---- */

void gw_fabric_print_heading(const gw_fabric_options *options, const json_t *info);
void gw_fabric_print_row(const gw_fabric_options *options, const json_t *row);

/* Ends the table, and writes the JSON file if one was asked for. */
gw_status gw_fabric_finish(const gw_fabric_options *options, const json_t *report, gw_error *err);

#define GW_MIB_PER_GB (1e9 / 8 / 0x1p20)

#endif
