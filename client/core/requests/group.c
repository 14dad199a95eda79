#include "client/core/requests/group.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "client/core/steps/iterations.h"
#include "client/core/transfer/result.h"
#include "client/core/transfer/send.h"

struct gw_groups {
    gw_link all;
    bool has_skipped; /* a skipped step has been warned of */
};

struct gw_group {
    gw_link link, members;
    size_t member_count, arrived_count;
    gw_time since; /* the first arrival; 0 once the wait has been warned of */
};

gw_groups *gw_groups_new(void)
{
    gw_groups *groups = calloc(1, sizeof *groups);
    if (groups)
        gw_list_init(&groups->all);
    return groups;
}

static gw_handle *first_member(const gw_group *group)
{
    return GW_OWNER(group->members.next, gw_handle, in_group);
}

static const char *name_of(const gw_group *group)
{
    return first_member(group)->spec.options.group;
}

gw_status gw_group_join(gw_handle *tensor, gw_error *err)
{
    gw_trainer *t = tensor->trainer;
    if (!*tensor->spec.options.group)
        return GW_OK;
    GW_LIST_EACH (group, &t->groups->all, gw_group, link)
        if (strcmp(name_of(group), tensor->spec.options.group) == 0)
            tensor->group = group;
    if (!tensor->group) {
        tensor->group = calloc(1, sizeof *tensor->group);
        if (!tensor->group)
            return gw_fail(err, GW_ERR_LIMIT, "out of memory");
        gw_list_init(&tensor->group->members);
        gw_list_add(&t->groups->all, &tensor->group->link);
    }
    gw_list_add(&tensor->group->members, &tensor->in_group);
    tensor->group->member_count++;
    return GW_OK;
}

void gw_group_withdraw(gw_handle *tensor)
{
    if (tensor->arrived)
        tensor->group->arrived_count--;
    tensor->arrived = false;
}

void gw_group_leave(gw_handle *tensor)
{
    gw_group *group = tensor->group;
    if (!group)
        return;
    gw_group_withdraw(tensor);
    gw_list_remove(&tensor->in_group);
    tensor->group = NULL;
    if (!--group->member_count) {
        gw_list_remove(&group->link);
        free(group);
    }
}

/* The clipping factor is that of torch.nn.utils.clip_grad_norm_. */
static void decide(gw_handle *tensor, double norm)
{
    double limit = tensor->hyper.clip_norm;
    tensor->norm = norm;
    if (isfinite(norm)) {
        gw_transfer_decide(tensor, GW_DECISION_APPLY,
                           limit > 0 ? fmin(1, limit / (norm + 1e-6)) : 1);
        return;
    }
    if (!tensor->trainer->groups->has_skipped && !tensor->result.status)
        gw_log(tensor->trainer->session.context.log, GW_LOG_WARNING,
               "skipping step %" PRIu64 " of '%s'%s: the mean gradient is not finite; "
               "gw_grad_norm() tells of further skips",
               tensor->next, tensor->spec.name, tensor->group ? " and its group" : "");
    tensor->trainer->groups->has_skipped |= !tensor->result.status;
    gw_transfer_decide(tensor, GW_DECISION_DISCARD, 0);
}

void gw_group_arrive(gw_handle *tensor)
{
    gw_group *group = tensor->group;
    if (!group && tensor->state == GW_AWAITING_GROUP)
        decide(tensor, gw_squares_root(&tensor->squares));
    if (!group || tensor->arrived)
        return;
    tensor->arrived = true;
    if (!group->arrived_count++)
        group->since = gw_trainer_now(tensor->trainer);
}

static void decide_all(gw_group *group)
{
    gw_squares squares = {0};
    GW_LIST_EACH (tensor, &group->members, gw_handle, in_group)
        if (tensor->state == GW_AWAITING_GROUP)
            gw_squares_merge(&squares, &tensor->squares);
    double norm = gw_squares_root(&squares);
    GW_LIST_EACH (tensor, &group->members, gw_handle, in_group) {
        gw_group_withdraw(tensor);
        if (tensor->state == GW_AWAITING_GROUP)
            decide(tensor, norm);
    }
}

static const gw_handle *unpushed_member(const gw_group *group)
{
    GW_LIST_EACH (tensor, &group->members, const gw_handle, in_group)
        if (!tensor->arrived && !tensor->pushes_queued)
            return tensor;
    return NULL;
}

/*
 * Fails the group's pushes and abstains. Other ranks may have pushed the whole group, and their
 * decision then stands.
 */
static void abandon(gw_group *group, const gw_handle *unpushed)
{
    char text[GW_ERROR_BYTES] = "";
    gw_append(text, sizeof text,
              "'%s' of group '%s' was not pushed before a barrier, checkpoint or close; push every "
              "tensor of a group in each step, with a NULL gradient if it has none",
              unpushed->spec.name, name_of(group));
    GW_LIST_EACH (tensor, &group->members, gw_handle, in_group) {
        gw_group_withdraw(tensor);
        if (tensor->state != GW_AWAITING_GROUP)
            continue;
        gw_result_note_failure(tensor, GW_ERR_INVALID, 0, text);
        gw_transfer_decide(tensor, GW_DECISION_ABSTAIN, 0);
    }
}

/* Another thread may yet push the missing tensor, so this is no error. */
static void warn_if_stuck(gw_trainer *t, gw_group *group)
{
    gw_time patience = GW_MIN(gw_trainer_settings(t)->job.step_timeout / 4, 5 * GW_SECOND);
    if (!group->since || gw_trainer_now(t) - group->since < patience)
        return;
    const gw_handle *unpushed = unpushed_member(group);
    bool stuck = unpushed && gw_trainer_awaits_group(t, group);
    group->since = stuck ? 0 : gw_trainer_now(t);
    if (stuck)
        gw_log(t->session.context.log, GW_LOG_WARNING,
               "group '%s' waits for this trainer to push '%s'; start a request for every tensor "
               "of a group before waiting for any",
               name_of(group), unpushed->spec.name);
}

void gw_groups_progress(gw_trainer *t)
{
    GW_LIST_EACH (group, &t->groups->all, gw_group, link) {
        if (!group->arrived_count)
            continue;
        /* During a pause for a checkpoint, the missing push itself may be in the queue. */
        bool fenced = !gw_list_empty(&t->queued) && !gw_iteration_is_pausing(t);
        const gw_handle *unpushed = fenced ? unpushed_member(group) : NULL;
        if (group->arrived_count == group->member_count)
            decide_all(group);
        else if (unpushed && !t->fence)
            abandon(group, unpushed);
        else
            warn_if_stuck(t, group);
    }
}
