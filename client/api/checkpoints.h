/*
 * The calls for checkpoints. gradwire.h declares the public ones, and these are for the Python
 * package's optimizers that run on the trainers.
 */
#ifndef GW_CLIENT_API_CHECKPOINTS_H
#define GW_CLIENT_API_CHECKPOINTS_H

#include <gradwire.h>

/*
 * While `what` is not NULL, this trainer has state of that name which the servers lack, and no
 * checkpoint is whole. The first call that names some must come before the first step that leaves
 * any.
 */
gw_status gw_set_unsaved(gw_client *client, const char *what);

/* Whether a checkpoint would be taken at the end of this iteration, were nothing unsaved. */
gw_status gw_save_wanted(gw_client *client, bool *wanted);

#endif
