/*
 * State that only the trainers have, such as that of an optimizer which runs on them. The program
 * sets a mark while the servers lack some of it, and clears the mark once it has written it there.
 *
 * The coordinator hears once that such state exists (UNSAVED), and from then on takes the servers
 * to lack it, except at the steps that a trainer lists when its mark is clear (FLUSHED). So setting
 * the mark again needs no message, and a trainer that dies before it can do so misleads nobody.
 * server/coordinator/snapshot/unsaved.c is the other side.
 */
#include "client/core/state.h"

static bool writes(const gw_op *op)
{
    return !gw_op_pushes(op) && !gw_op_decides(op) && op->kind != GW_OP_PULL;
}

/* Pushes are not waited for, since they may wait for other trainers. */
bool gw_unsaved_waits(const gw_trainer *t, const gw_op *op)
{
    if (op->kind != GW_OP_SET_UNSAVED || op->text || !t->unfinished)
        return false;
    if (!gw_list_empty(&t->arrays.queue))
        return true;
    for (size_t id = 0; id < gw_handle_count(t); id++) {
        if (!gw_handle_at(t, id))
            continue;
        GW_LIST_EACH (earlier, &gw_handle_at(t, id)->ops, const gw_op, link)
            if (writes(earlier))
                return true;
    }
    return false;
}

void gw_unsaved_report(gw_trainer *t)
{
    gw_unsaved *unsaved = &t->unsaved;
    gw_buf list = {0};
    if (!*unsaved->names || unsaved->marked || !unsaved->stepped)
        return;
    unsaved->stepped = false;
    for (size_t id = 0; id < gw_handle_count(t); id++) {
        const gw_handle *tensor = gw_handle_at(t, id);
        if (tensor && gw_handle_iterates(tensor))
            gw_buf_add(&list, &(gw_tensor_step){tensor->id, gw_handle_heading(tensor)},
                       sizeof(gw_tensor_step));
    }
    if (list.failed)
        gw_trainer_give_up(t, &(gw_error){GW_ERR_LIMIT, "out of memory for a list of steps"});
    else
        gw_session_send(&t->session,
                        &(gw_msg){.type = GW_MSG_FLUSHED, .save.list = gw_buf_bytes(&list)});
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

/* A new name is acknowledged, so that the coordinator has it before the program's next step. */
void gw_unsaved_set(gw_trainer *t, gw_op *op)
{
    t->unsaved.stepped |= t->unsaved.marked;
    t->unsaved.marked = op->text;
    if (op->text && add_name(&t->unsaved, op->text)) {
        gw_list_add(&t->asked, &op->link);
        gw_session_send(&t->session, &(gw_msg){.type = GW_MSG_UNSAVED,
                                               .save = {.id = op->id, .text = op->text}});
        return;
    }
    gw_op_finish(op, GW_OK, "");
    gw_unsaved_report(t);
    gw_iteration_tick(t);
}

void gw_unsaved_noted(gw_trainer *t, uint64_t id)
{
    gw_op *op = gw_trainer_asked(t, GW_OP_SET_UNSAVED, id);
    if (op)
        gw_op_finish(op, GW_OK, "");
}
