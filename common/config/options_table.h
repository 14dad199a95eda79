/* The flags of the rows of gw_options_table. Only the options*.c files include this. */
#ifndef GW_COMMON_CONFIG_OPTIONS_TABLE_H
#define GW_COMMON_CONFIG_OPTIONS_TABLE_H

#include "common/config/options.h"

#define SCHEDULE(schedule) (1U << (8 + (schedule)))
enum {
    EVERY_RULE = 0,
    OPTIMIZERS = 1 << 0, /* every rule but average */
    SOME_RULES = 1 << 1, /* those that name it in rules.def */
    STEPPED = SCHEDULE(GW_SCHEDULE_STEP),
    POLY = SCHEDULE(GW_SCHEDULE_POLY),
    DECAYING = SCHEDULE(GW_SCHEDULE_LINEAR) | POLY | SCHEDULE(GW_SCHEDULE_COSINE),
    SOME_SCHEDULES = STEPPED | DECAYING,
    TABLES = 1 << 24,     /* for sparse tables only */
    DENSE = 1 << 25,      /* for dense tensors only */
    FIXED = 1 << 16,      /* gw_set() cannot change it */
    PROCEDURAL = 1 << 17, /* see gw_options_procedural() */
    RARE = 1 << 18        /* written to a checkpoint only if it is not the default */
};

extern const char *const gw_schedule_names[];

#endif
