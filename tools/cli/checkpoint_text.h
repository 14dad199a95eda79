/* Describes an open checkpoint or model on standard output, for `gradwire checkpoint inspect`. */
#ifndef GW_TOOLS_CLI_CHECKPOINT_TEXT_H
#define GW_TOOLS_CLI_CHECKPOINT_TEXT_H

#include "server/checkpoint/files.h"

/* Prints a summary, and a line for each tensor. */
void gw_ckpt_print(const gw_ckpt *ckpt);

/* Prints the manifest, with the path and each table's number of rows added. */
gw_status gw_ckpt_print_json(const gw_ckpt *ckpt, gw_error *err);

/* The size of all of a checkpoint's part files. */
uint64_t gw_ckpt_total_bytes(const gw_manifest *manifest);

/* The ending of a regular noun of which there are `count`. */
static inline const char *gw_plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

#endif
