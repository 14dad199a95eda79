#include "client/core/transfer/feedback.h"

#include <inttypes.h>
#include <stdlib.h>

#include "client/core/connections/narrow.h"
#include "common/proto/rounds.h"

struct gw_feedback {
    float *numbers; /* NULL before the first pull, or without compress */
    bool is_residual;
    uint64_t round; /* of the pulled values */
};

gw_feedback *gw_feedback_new(void)
{
    return calloc(1, sizeof(gw_feedback));
}

void gw_feedback_free(gw_feedback *feedback)
{
    if (feedback)
        free(feedback->numbers);
    free(feedback);
}

gw_status gw_feedback_check(const gw_handle *tensor, uint64_t round, gw_error *err)
{
    const gw_feedback *feedback = tensor->feedback;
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
    gw_feedback *feedback = tensor->feedback;
    if (!feedback->numbers)
        return;
    gw_delta_leave_residual(tensor->spec.dtype, gw_running(tensor)->in.data, feedback->numbers,
                            tensor->layout.elements);
    feedback->is_residual = true;
}

void gw_feedback_pulled(gw_handle *tensor, bool counted, gw_error *outcome)
{
    gw_feedback *feedback = tensor->feedback;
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
    if (!feedback->is_residual || !counted)
        memset(feedback->numbers, 0, elements * sizeof(float));
    gw_delta_rebase(tensor->spec.dtype, gw_running(tensor)->out.data, feedback->numbers, elements);
    feedback->is_residual = false;
    feedback->round = tensor->pulled;
}

bool gw_feedback_compress(gw_part *part, uint64_t chunk, gw_payload *payload, gw_msg *data)
{
    const gw_handle *tensor = part->tensor;
    const void *values = payload->span.data;
    uint32_t elements = gw_chunk_length(&tensor->layout, chunk);
    if (!gw_narrow_buffer(part, payload))
        return false;
    gw_delta_encode(tensor->spec.dtype, values,
                    tensor->feedback->numbers + gw_chunk_first(&tensor->layout, chunk), elements,
                    payload->span.data);
    data->payload = gw_delta_bytes(elements);
    return true;
}
