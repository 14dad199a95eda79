/*
 * `gradwire perf kernels`, which sets the bytes per second of the server's kernels beside those of
 * a plain streaming loop. The loop reads and writes the same arrays in the same chunks, with one
 * addition per array. The two alternate, so that a busy machine slows both alike.
 */
#ifndef GW_PERF_KERNELS_KERNELS_H
#define GW_PERF_KERNELS_KERNELS_H

#include "common/config/command.h"

extern const gw_command gw_cmd_perf_kernels;

#endif
