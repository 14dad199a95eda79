/* What has gone wrong with a tensor's running request, and how its caller is told. */
#ifndef GW_CLIENT_CORE_OUTCOME_H
#define GW_CLIENT_CORE_OUTCOME_H

#include "client/core/trainer.h"

/* Takes in a DONE or VALUES that may say that something has overflowed. */
void gw_handle_note_overflow(gw_handle *tensor, const gw_transfer *news);

/* The request's `verdict`, with every fact that is known. */
void gw_handle_explain(const gw_handle *tensor, gw_error *err);

#endif
