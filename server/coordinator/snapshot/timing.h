/*
 * Decides when a checkpoint's snapshot is taken. The engines are frozen and report their steps. If
 * those lie between two iterations, they are the snapshot. Otherwise the attempt seeks: steps go on
 * until a trainer pauses at an iteration's end, and the engines are frozen again.
 */
#ifndef GW_SERVER_COORDINATOR_SNAPSHOT_TIMING_H
#define GW_SERVER_COORDINATOR_SNAPSHOT_TIMING_H

#include "server/coordinator/snapshot/saver.h"

/* Freezes the engines for the first time in this attempt. */
void gw_timing_begin(gw_saver *saver);

/* For GW_SAVE_FREEZING, once every engine has answered. */
void gw_timing_review(gw_saver *saver);

#endif
