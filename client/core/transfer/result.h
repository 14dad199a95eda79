/*
 * What has gone wrong with a tensor's running request, and the message that its caller gets. Each
 * engine may report something else, and the handle's `result` collects it all.
 */
#ifndef GW_CLIENT_CORE_TRANSFER_RESULT_H
#define GW_CLIENT_CORE_TRANSFER_RESULT_H

#include "client/core/base/handle.h"

/* Records a failure. The first is kept, unless a later one matters more. */
void gw_result_note_failure(gw_handle *tensor, gw_status status, uint64_t detail, const char *text);

/* The same, for the failure that a DONE reports. */
void gw_result_note_failed_done(gw_handle *tensor, const gw_done_body *done);

/* Records the overflow that a DONE or VALUES message reports, if it concerns this request. */
void gw_result_note_overflow(gw_handle *tensor, uint32_t overflow, uint64_t row);

/* Gives the request's failure in words, with every other fact that is known. */
void gw_result_explain(const gw_handle *tensor, gw_error *err);

#endif
