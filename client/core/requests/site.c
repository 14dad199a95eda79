#include "client/core/requests/site.h"

#include <inttypes.h>
#include <stdlib.h>

gw_site *gw_site_new(void)
{
    gw_site *site = calloc(1, sizeof *site);
    if (site)
        gw_list_init(&site->waiting);
    return site;
}

gw_site_tensor *gw_site_tensor_new(gw_handle *tensor)
{
    gw_site_tensor *own = calloc(1, sizeof *own);
    if (own)
        own->tensor = tensor;
    return own;
}

void gw_site_tensor_free(gw_site_tensor *own)
{
    if (!own)
        return;
    gw_list_remove(&own->waiting);
    free(own->outcome_text);
    free(own);
}

void gw_site_wait(gw_handle *tensor)
{
    tensor->state = GW_AWAITING_ROUND;
    gw_list_add(&tensor->trainer->site->waiting, &tensor->site->waiting);
    tensor->trainer->site->changed = true;
}

void gw_site_start(gw_handle *tensor)
{
    tensor->site->to_push = gw_op_pushes(gw_running(tensor));
    gw_site_wait(tensor);
}

/* ---- The upload ---- */

static void tell(gw_trainer *t, gw_msg_type type, const gw_error *failure)
{
    gw_trainer_tell(t, &(gw_msg){.type = type,
                                 .round = {.number = t->site->round,
                                           .weight = t->site->weight,
                                           .status = failure ? failure->status : GW_OK,
                                           .text = failure ? failure->text : ""}});
}

gw_handle *gw_site_model_tensor(const gw_trainer *t, size_t id)
{
    gw_handle *tensor = gw_handle_at(t, id);
    return tensor && !gw_spec_is_scratch(&tensor->spec) ? tensor : NULL;
}

void gw_site_try_begin_upload(gw_trainer *t, double weight)
{
    gw_site *site = t->site;
    uint64_t oldest = GW_NO_STEP;
    size_t count = 0;
    if (site->running || site->earliest > t->round)
        return;
    for (size_t id = 0; id < gw_handle_count(t); id++) {
        const gw_handle *tensor = gw_site_model_tensor(t, id);
        count += tensor != NULL;
        if (tensor && tensor->site->pulled)
            oldest = GW_MIN(oldest, tensor->site->pulled - 1);
    }
    uint64_t round = oldest == GW_NO_STEP ? site->earliest : GW_MAX(site->earliest, oldest);
    if (round > t->round)
        return;
    for (size_t id = 0; id < gw_handle_count(t); id++)
        if (gw_handle_at(t, id))
            gw_handle_at(t, id)->site->pulled = 0;
    site->state = GW_UPLOAD_ASKED;
    site->serial++;
    t->steps += !gw_trainer_settings(t)->job.quorum; /* as gw_barrier_count_step() does */
    site->round = site->earliest = round;
    site->weight = weight;
    site->unsent = count;
    site->failure.status = GW_OK;
    tell(t, GW_MSG_UPLOAD, NULL);
}

void gw_site_offer_upload(gw_trainer *t, gw_handle *last)
{
    t->site->state = GW_UPLOAD_OFFERED;
    t->site->last = last;
    last->state = GW_AWAITING_ROUND;
    tell(t, GW_MSG_UPLOADED, NULL);
}

void gw_site_end_upload(gw_trainer *t)
{
    t->site->state = GW_UPLOAD_OVER;
    t->site->earliest = GW_MAX(t->site->round + 1, t->round);
    t->site->changed = true;
}

void gw_site_fail_upload(gw_trainer *t, gw_status status, const char *why)
{
    gw_site *site = t->site;
    if (status == GW_ERR_LATE)
        gw_error_set(&site->failure, status,
                     "this site was late: round %" PRIu64
                     " closed without this upload; pull the current model, and go on from that",
                     site->round);
    else
        gw_error_set(&site->failure, status, "this site does not count in round %" PRIu64 ": %s",
                     site->round, why);
    if (status != GW_ERR_LATE)
        tell(t, GW_MSG_UPLOADED, &site->failure);
    gw_site_end_upload(t);
}
