/*
 * Which settings refuse each other. One table gives the refusals, the list in docs/settings.md and
 * the check on what the simulator draws. A limit on a number, such as that `quorum` is at most
 * `trainers`, is not in it: settings_check.c and options_check.c have those.
 */
#ifndef GW_COMMON_CONFIG_CONFLICTS_H
#define GW_COMMON_CONFIG_CONFLICTS_H

#include "common/config/settings.h"
#include "common/config/spec.h"

/* The choices that a job or a tensor has made, a bit for each. conflicts.c numbers them. */
typedef uint64_t gw_features;

/* When a conflict is checked: at the first moment at which both of its sides are known. */
typedef enum {
    GW_CHECK_PROCESS = 1 << 0,     /* as any process reads its settings */
    GW_CHECK_WHOLE_JOB = 1 << 1,   /* if that process was told the job's size, and so its mode */
    GW_CHECK_COORDINATOR = 1 << 2, /* as a coordinator starts */
    GW_CHECK_OPTIONS = 1 << 3,     /* as a tensor's settings are read, and after gw_set() */
    GW_CHECK_SPEC = 1 << 4,        /* with the tensor's type and kind, and the job's defaults */
    GW_CHECK_DECLARATION = 1 << 5, /* as the coordinator admits the tensor to a job */

    GW_CHECK_ALL_OF_JOB = GW_CHECK_PROCESS | GW_CHECK_WHOLE_JOB | GW_CHECK_COORDINATOR,
    GW_CHECK_ALL_OF_TENSOR = GW_CHECK_OPTIONS | GW_CHECK_SPEC | GW_CHECK_DECLARATION
} gw_check_time;

gw_features gw_features_of_job(const gw_settings *settings);
gw_features gw_features_of_options(const gw_options *options);
gw_features gw_features_of_spec(const gw_spec *spec); /* includes those of its options */

/* Fails with the first conflict among `features` that is checked at one of `times`. */
gw_status gw_conflicts_check(gw_features features, uint32_t times, gw_error *err);

/*
 * For the reference: describes conflict number `index` among those that are checked at one of
 * `times`. Returns false past the last.
 */
bool gw_conflict_describe(uint32_t times, size_t index, char *out, size_t size);

#endif
