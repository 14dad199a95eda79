/*
 * One thread's part in its host's timeline, a file of Chrome trace events that Perfetto opens.
 * Every call takes NULL, which is a timeline that is off.
 */
#ifndef GW_COMMON_OS_TIMELINE_H
#define GW_COMMON_OS_TIMELINE_H

#include "common/base/clock.h"
#include "common/os/log.h"

typedef struct gw_timeline gw_timeline;

/* Gives NULL if `directory` is empty. The process is named as in `log`. */
gw_status gw_timeline_open(const char *directory, const gw_logger *log, gw_timeline **out,
                           gw_error *err);
void gw_timeline_close(gw_timeline *timeline);

/* Writes out events that have waited for half a second. */
void gw_timeline_tick(gw_timeline *timeline);

/* Work that the calling thread did on `elements` numbers. Times are gw_clock()'s. */
void gw_timeline_work(gw_timeline *timeline, const char *what, gw_time start, gw_time end,
                      uint64_t elements);

/* A request, which may overlap others. `tensor` may be NULL, and both calls name the same. */
void gw_timeline_begin(gw_timeline *timeline, const void *id, const char *what, const char *tensor);
void gw_timeline_end(gw_timeline *timeline, const void *id, const char *what, const char *tensor,
                     gw_status status);

#endif
