/*
 * Which hyperparameters a push carries: those that this trainer's gw_set() has named, and otherwise
 * those of the handle's `base`, which come from the declaration or from the engines.
 */
#ifndef GW_CLIENT_CORE_BASE_HYPER_H
#define GW_CLIENT_CORE_BASE_HYPER_H

#include "client/core/base/handle.h"

/*
 * Takes the settings in `tuned` from `own`, and the rest from `base`. If that mix is not valid,
 * returns `own`.
 */
gw_hyper gw_hyper_in_force(const gw_options *declared, const gw_hyper *base, const gw_hyper *own,
                           gw_row_set tuned);
gw_hyper gw_hyper_of_push(const gw_handle *tensor, const gw_op *op);

/*
 * Sets `base` from an ENTERED message, so that a replacement or a restored trainer takes over what
 * gw_set() changed before its time.
 */
void gw_handle_inherit(gw_handle *tensor, const gw_entered_body *entered);

#endif
