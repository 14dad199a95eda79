/*
 * A site's chunks on their way up. Under compress=int8 one fp32 array serves twice: from a pull to
 * the next push it holds the values less the residual, and from then on the new residual.
 */
#include "client/core/state.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/proto/rounds.h"

gw_status gw_feedback_check(const gw_handle *tensor, uint64_t round, gw_error *err)
{
    const gw_feedback *feedback = &tensor->site.feedback;
    if (!tensor->spec.options.compress ||
        (feedback->numbers && !feedback->is_residual && feedback->round >= round))
        return GW_OK;
    return gw_fail(err, GW_ERR_INVALID,
                   "'%s' has compress=int8, and this site has not pulled its values of round "
                   "%" PRIu64 " to take the change from; call gw_init() or gw_pull() first",
                   tensor->spec.name, round);
}

void gw_feedback_pushed(gw_handle *tensor)
{
    gw_feedback *feedback = &tensor->site.feedback;
    if (!feedback->numbers)
        return;
    gw_delta_leave_residual(tensor->spec.dtype, gw_running(tensor)->in.data, feedback->numbers,
                            tensor->layout.elements);
    feedback->is_residual = true;
}

/* The residual of an upload that did not count is dropped with it. */
void gw_feedback_pulled(gw_handle *tensor, gw_error *outcome)
{
    gw_feedback *feedback = &tensor->site.feedback;
    uint64_t elements = tensor->layout.elements;
    if (!tensor->spec.options.compress ||
        (feedback->numbers && !feedback->is_residual && feedback->round == tensor->pulled))
        return;
    if (!feedback->numbers && !(feedback->numbers = malloc((elements + 1) * sizeof(float)))) {
        gw_error_set(outcome, GW_ERR_LIMIT,
                     "out of memory for the %s that compress=int8 keeps of '%s'",
                     gw_size_text(elements * sizeof(float)).text, tensor->spec.name);
        return;
    }
    if (!feedback->is_residual || tensor->site.upload != tensor->trainer->site.accepted)
        memset(feedback->numbers, 0, elements * sizeof(float));
    gw_delta_rebase(tensor->spec.dtype, gw_running(tensor)->out.data, feedback->numbers, elements);
    feedback->is_residual = false;
    feedback->round = tensor->pulled;
}

static bool compress(gw_part *part, uint64_t chunk, gw_payload *payload, gw_msg *data)
{
    const gw_handle *tensor = part->tensor;
    const void *values = payload->span.data;
    uint32_t elements = gw_chunk_length(&tensor->layout, chunk);
    if (!gw_narrow_lend(part, payload))
        return false;
    gw_delta_encode(tensor->spec.dtype, values,
                    tensor->site.feedback.numbers + gw_chunk_first(&tensor->layout, chunk),
                    elements, payload->span.data);
    data->payload = gw_delta_bytes(elements);
    return true;
}

/* Only the device could take the checksum of its memory, so that is always sent. */
bool gw_upload_chunk(gw_part *part, const gw_msg *grant, gw_msg data, gw_payload payload)
{
    gw_conn *conn = part->lane->conn;
    if (part->tensor->spec.options.compress &&
        !compress(part, grant->transfer.chunk, &payload, &data))
        return false;
    if (grant->type == GW_MSG_CHECK && !gw_span_on_device(payload.span) &&
        gw_chunk_checksum(payload.span.data, data.payload) == grant->transfer.detail) {
        gw_narrow_sent(part->lane, payload.cookie);
        gw_conn_send(conn, &(gw_msg){.type = GW_MSG_KEEP, .transfer.slot = data.transfer.slot});
        return true;
    }
    part->sending++;
    conn->ops->send(conn, &data, &payload);
    return true;
}
