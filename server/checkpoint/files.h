/*
 * The headers that the engine and the coordinator need of this folder. docs/checkpoint-format.md
 * has the format.
 *
 * A save is gw_ckpt_begin() on the coordinator, gw_ckpt_write_part() in every engine at once, and
 * then gw_ckpt_commit() or gw_ckpt_discard(). These block, so they run on worker threads. A restore
 * is gw_ckpt_open(), and then gw_ckpt_read() or gw_ckpt_read_bucket(). Every failure names the
 * file.
 */
#ifndef GW_SERVER_CHECKPOINT_FILES_H
#define GW_SERVER_CHECKPOINT_FILES_H

#include "server/checkpoint/buckets_read.h"
#include "server/checkpoint/commit.h"
#include "server/checkpoint/confine.h"
#include "server/checkpoint/open.h"
#include "server/checkpoint/part_write.h"
#include "server/checkpoint/prune.h"
#include "server/checkpoint/read.h"

#endif
