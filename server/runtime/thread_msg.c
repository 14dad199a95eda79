#include "server/runtime/thread_msg.h"

#include <stdlib.h>

struct gw_letter {
    gw_task task;
    void (*deliver)(void *to, const gw_msg *msg);
    void *to;
    gw_buf frame;
    _Atomic int holders; /* whoever made it, and the loop that has yet to deliver it */
};

static void on_letter(gw_task *task)
{
    gw_letter *letter = GW_OWNER(task, gw_letter, task);
    gw_msg msg;
    gw_error ignored; /* it was written in this process */
    if (gw_frame_read(gw_buf_bytes(&letter->frame), &msg, &ignored))
        letter->deliver(letter->to, &msg);
    gw_letter_free(letter);
}

gw_letter *gw_letter_new(void)
{
    gw_letter *letter = malloc(sizeof *letter);
    if (letter) {
        *letter = (gw_letter){.task.run = on_letter, .holders = 1};
        gw_buf_reserve(&letter->frame, sizeof(gw_msg));
    }
    return letter;
}

void gw_letter_free(gw_letter *letter)
{
    if (!letter || --letter->holders)
        return;
    gw_buf_free(&letter->frame);
    free(letter);
}

bool gw_letter_post(gw_letter *kept, gw_loop *loop, void (*deliver)(void *to, const gw_msg *msg),
                    void *to, const gw_msg *msg)
{
    bool reuse = kept && kept->holders == 1 && !kept->frame.failed;
    gw_letter *letter = reuse ? kept : gw_letter_new();
    if (!letter)
        return false;
    letter->holders += reuse;
    letter->deliver = deliver;
    letter->to = to;
    letter->frame.size = 0;
    gw_frame_write(&letter->frame, msg);
    if (letter->frame.failed) {
        gw_letter_free(letter);
        return false;
    }
    gw_loop_post(loop, &letter->task);
    return true;
}
