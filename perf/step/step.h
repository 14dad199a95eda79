/* What the parts of `gradwire perf step` share. */
#ifndef GW_PERF_STEP_H
#define GW_PERF_STEP_H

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

/* The declaration of every tensor. */
enum { GW_STEP_SETTINGS = GW_SETTING_TEXT + 32 };
void gw_step_settings(const gw_step_options *options, char out[GW_STEP_SETTINGS]);

/* Writes the number of elements in each of `options->tensors` tensors that share `size` bytes. */
void gw_step_lengths(const gw_step_options *options, uint64_t size, uint64_t *lengths);

/*
 * Reports the seconds of each timed step as "steps", and what gw_meter_stop() gives as "usage".
 * With a checkpoint, "saving" has those of the steps during the save, and "save" the save's own.
 */
gw_perf_work gw_step_work;

/* Reports a row for each size as "sweep". */
gw_perf_work gw_sweep_work;

/* Adds the rows and their totals to `result`. */
void gw_sweep_summarize(const json_t *rows, json_t *result);

/* Runs the jobs. `*result` is what --json prints. */
gw_status gw_step_measure(const gw_command *command, const gw_step_options *options,
                          const gw_settings *job, json_t **result, gw_error *err);

/* These print a result, as --json has it, for people. */
void gw_step_print(const json_t *result);
void gw_sweep_print(const json_t *result);

#endif
