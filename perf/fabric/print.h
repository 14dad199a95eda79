/*
 * Prints a report as perftest's table and JSON file. A report is {"test_info": INFO, "all_results":
 * [ROW, ...]}, with its rates in Gb/s.
 */
#ifndef GW_PERF_FABRIC_PRINT_H
#define GW_PERF_FABRIC_PRINT_H

#include "perf/fabric/options.h"

void gw_fabric_print_heading(const gw_fabric_options *options, const json_t *info);
void gw_fabric_print_row(const gw_fabric_options *options, const json_t *row);

/* Ends the table, and writes the JSON file if one was asked for. */
gw_status gw_fabric_finish(const gw_fabric_options *options, const json_t *report, gw_error *err);

#endif
