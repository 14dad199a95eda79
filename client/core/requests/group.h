/*
 * The decision of a step in two phases that the library makes itself: clipping by the norm, or
 * skipping a step that is not finite. The tensors of a group are decided together. Each one's push
 * stops when its mean is staged, and once all have, the norm of the whole decides for them.
 */
#ifndef GW_CLIENT_CORE_REQUESTS_GROUP_H
#define GW_CLIENT_CORE_REQUESTS_GROUP_H

#include "client/core/base/member.h"

typedef struct gw_groups gw_groups;
typedef struct gw_group gw_group;

/* Returns NULL if memory ran out. free() releases the result. */
gw_groups *gw_groups_new(void);

/* Adds the tensor to the group that its settings name, if any. */
gw_status gw_group_join(gw_handle *tensor, gw_error *err);
void gw_group_leave(gw_handle *tensor);

/*
 * For when the tensor's push is staged, or has failed before that. A tensor with no group is
 * decided at once.
 */
void gw_group_arrive(gw_handle *tensor);

/* Undoes gw_group_arrive(). */
void gw_group_withdraw(gw_handle *tensor);

/* Decides each group whose tensors have all arrived, and fails one that a fence has cut short. */
void gw_groups_progress(gw_trainer *trainer);

#endif
