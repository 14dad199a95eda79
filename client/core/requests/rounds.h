/*
 * Requests under mode=rounds. A push waits for its round to open and a pull for its round to close,
 * on the site's waiting list.
 */
#ifndef GW_CLIENT_CORE_REQUESTS_ROUNDS_H
#define GW_CLIENT_CORE_REQUESTS_ROUNDS_H

#include "client/core/base/member.h"

/* Moves on the waiting requests that can go on, and fails those that never could. */
void gw_site_progress(gw_trainer *trainer);

/* Makes the next gw_site_progress() look again, since the program may have begun to wait. */
void gw_site_tick(gw_trainer *trainer);

/* For the end of a transfer in GW_UPLOADING or GW_FETCHING. */
void gw_site_transfer_done(gw_handle *tensor);

/* Takes the coordinator's UPLOAD, UPLOADED and ROUND messages. */
void gw_site_message(gw_trainer *trainer, const gw_msg *msg);

#endif
