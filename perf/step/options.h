/*
 * The options of `gradwire perf step`, and the tensors that follow from them. A field has the name
 * of its flag, which is nccl-tests' where that has one.
 */
#ifndef GW_PERF_STEP_OPTIONS_H
#define GW_PERF_STEP_OPTIONS_H

#include "common/config/rules.h"
#include "perf/support/job.h"

typedef enum { GW_MEMORY_ALLOC, GW_MEMORY_ORDINARY } gw_step_memory;
typedef enum { GW_RANK_ZERO, GW_RANKS_MEAN, GW_RANKS_MIN, GW_RANKS_MAX } gw_step_average;

typedef struct gw_step_options {
    uint64_t size, tensors, iters, warmup, check;
    uint32_t model, rule, dtype, memory;
    char tensor_settings[GW_SETTING_TEXT], checkpoint[GW_SETTING_TEXT];
    bool flat, two_phase, breakdown;
    gw_time idle, timeout;

    uint64_t minbytes, maxbytes, stepbytes, stepfactor, average;

    char output_file[GW_SETTING_TEXT];
    bool list, iperf3, json, worker;
} gw_step_options;

extern const char *const gw_step_memories[];

/* Writes the settings with which every tensor is declared. */
enum { GW_STEP_SETTINGS = GW_SETTING_TEXT + 32 };
void gw_step_settings(const gw_step_options *options, char out[GW_STEP_SETTINGS]);

/* Writes the number of elements in each of `options->tensors` tensors that share `size` bytes. */
void gw_step_lengths(const gw_step_options *options, uint64_t size, uint64_t *lengths);

#endif
