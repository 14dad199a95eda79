/* How the rest of the coordinator asks for checkpoints, and the events that move a save on. */
#ifndef GW_SERVER_COORDINATOR_SNAPSHOT_DRIVER_H
#define GW_SERVER_COORDINATOR_SNAPSHOT_DRIVER_H

#include "server/coordinator/members/members.h"
#include "server/coordinator/snapshot/queue.h"
#include "server/coordinator/snapshot/saver.h"

/* Asks for a checkpoint. An empty `directory` stands for checkpoint_dir. */
void gw_saver_ask(gw_saver *saver, gw_save_request request, const char *directory);

/*
 * Asks for a periodic checkpoint if one is due at `step`. This is for rounds and asynchronous
 * tensors, which have no iterations to pause between.
 */
void gw_saver_reached(gw_saver *saver, uint64_t step);

/* Whether a request is waiting whose snapshot has not been taken. */
bool gw_saver_snapshot_pending(const gw_saver *saver);

/* Takes whatever step has become possible. No save begins while a round is being applied. */
void gw_saver_review(gw_saver *saver);

/* The host has ended a checkpoint operation: see gw_coordinator_stored(). */
void gw_saver_on_stored(gw_saver *saver, const char *path, const gw_error *outcome);

/* Takes FROZEN, HELD or WRITTEN, as an answer in `phase`. False for a breach of protocol. */
bool gw_saver_on_engine(gw_saver *saver, gw_member *server, const gw_msg *msg, gw_save_phase phase);

/* Takes a trainer's message about checkpoints. False for any other, or a breach of protocol. */
bool gw_saver_on_trainer(gw_saver *saver, gw_member *m, const gw_msg *msg);

#endif
