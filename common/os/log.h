/* The log: one line for each event, on standard error. */
#ifndef GW_COMMON_OS_LOG_H
#define GW_COMMON_OS_LOG_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/clock.h"
#include "common/base/status.h"

typedef enum { GW_LOG_OFF, GW_LOG_ERROR, GW_LOG_WARNING, GW_LOG_INFO, GW_LOG_DEBUG } gw_log_level;
typedef enum { GW_LOG_TEXT, GW_LOG_JSON } gw_log_format;

typedef struct gw_logger {
    uint32_t level;  /* gw_log_level */
    char who[32];    /* "rank 3" */
    uint32_t format; /* gw_log_format */
} gw_logger;

/*
 * Escapes the whole message, so names and paths cannot forge a line. A reader that has paused does
 * not hold the caller up: lines wait for it, and those that are dropped are counted in the log.
 */
void gw_log(const gw_logger *log, gw_log_level level, const char *format, ...) GW_PRINTF(3, 4);

/* Logs that the caller hangs up on `peer`, for a message that no correct peer would send. */
void gw_log_bad_message(const gw_logger *log, gw_log_level level, const char *peer, uint32_t type);

/* Waits at most `patience` for the reader to take every line, and says whether it has. */
bool gw_log_flush(gw_time patience);

#endif
