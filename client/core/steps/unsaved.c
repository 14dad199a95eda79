#include "client/core/steps/unsaved.h"

#include <stdlib.h>

#include "client/core/connections/leave.h"

struct gw_unsaved {
    bool marked;
    bool stepped;    /* a step has begun since the last FLUSHED */
    char names[256]; /* those that the coordinator has been told, each followed by ", " */
};

gw_unsaved *gw_unsaved_new(void)
{
    return calloc(1, sizeof(gw_unsaved));
}

void gw_unsaved_note_step(gw_trainer *t)
{
    t->unsaved->stepped = true;
}

bool gw_unsaved_is_marked(const gw_trainer *t)
{
    return t->unsaved->marked;
}

bool gw_unsaved_may_be_behind(const gw_trainer *t)
{
    return *t->unsaved->names && t->unsaved->stepped;
}

void gw_unsaved_report(gw_trainer *t)
{
    gw_unsaved *unsaved = t->unsaved;
    gw_buf list = {0};
    if (!*unsaved->names || unsaved->marked || !unsaved->stepped)
        return;
    unsaved->stepped = false;
    for (size_t id = 0; id < gw_handle_count(t); id++) {
        const gw_handle *tensor = gw_handle_at(t, id);
        if (tensor && gw_handle_iterates(tensor))
            gw_buf_add(&list, &(gw_tensor_step){tensor->id, gw_handle_projected_step(tensor)},
                       sizeof(gw_tensor_step));
    }
    if (list.failed)
        gw_trainer_give_up(
            t, &(gw_error){.status = GW_ERR_LIMIT, .text = "out of memory for a list of steps"});
    else
        gw_trainer_tell(t, &(gw_msg){.type = GW_MSG_FLUSHED, .save.list = gw_buf_bytes(&list)});
    gw_buf_free(&list);
}

/* Returns whether the name is new, and there was room for at least a part of it. */
static bool add_name(gw_unsaved *unsaved, const char *name)
{
    char entry[sizeof unsaved->names] = "";
    size_t before = strlen(unsaved->names);
    gw_append(entry, sizeof entry, "%s, ", name);
    if (!strstr(unsaved->names, entry))
        gw_append(unsaved->names, sizeof unsaved->names, "%s", entry);
    return strlen(unsaved->names) > before;
}

bool gw_unsaved_set(gw_trainer *t, gw_op *op)
{
    t->unsaved->stepped |= t->unsaved->marked;
    t->unsaved->marked = op->text;
    if (op->text && add_name(t->unsaved, op->text)) {
        gw_list_add(&t->awaiting_reply, &op->link);
        gw_trainer_tell(
            t, &(gw_msg){.type = GW_MSG_UNSAVED, .save = {.id = op->id, .text = op->text}});
        return false;
    }
    gw_op_finish(op, GW_OK, "");
    gw_unsaved_report(t);
    return true;
}

void gw_unsaved_noted(gw_trainer *t, uint64_t id)
{
    gw_op *op = gw_trainer_find_awaiting(t, GW_OP_SET_UNSAVED, id);
    if (op)
        gw_op_finish(op, GW_OK, "");
}
