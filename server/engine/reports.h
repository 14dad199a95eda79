/* What an engine tells the coordinator at intervals: its counters, and its longest wait. */
#ifndef GW_SERVER_ENGINE_REPORTS_H
#define GW_SERVER_ENGINE_REPORTS_H

#include "server/engine/core/types.h"

/* The memory for a report's lists, which is kept from one report to the next. */
typedef struct gw_report_lists {
    gw_buf delays, steps, tables;
} gw_report_lists;

void gw_report_send(gw_engine *engine);
void gw_report_lists_free(gw_report_lists *lists);

#endif
