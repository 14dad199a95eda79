/* Prints the result of `gradwire perf step` at one size, for people. */
#ifndef GW_PERF_STEP_PRINT_H
#define GW_PERF_STEP_PRINT_H

#include <jansson.h>

/* `result` is what --json would print. */
void gw_step_print(const json_t *result);

#endif
