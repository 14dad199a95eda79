#include "server/runtime/thread_msg.h"

#include <stdlib.h>

struct gw_thread_msg {
    gw_task task;
    void (*deliver)(void *to, const gw_msg *msg);
    void *to;
    gw_buf frame;
    _Atomic int holders; /* whoever made it, and the loop that has yet to deliver it */
};

static void on_thread_msg(gw_task *task)
{
    gw_thread_msg *message = GW_OWNER(task, gw_thread_msg, task);
    gw_msg msg;
    gw_error ignored; /* it was written in this process */
    if (gw_frame_read(gw_buf_bytes(&message->frame), &msg, &ignored))
        message->deliver(message->to, &msg);
    gw_thread_msg_free(message);
}

gw_thread_msg *gw_thread_msg_new(void)
{
    gw_thread_msg *message = malloc(sizeof *message);
    if (message) {
        *message = (gw_thread_msg){.task.run = on_thread_msg, .holders = 1};
        gw_buf_reserve(&message->frame, sizeof(gw_msg));
    }
    return message;
}

void gw_thread_msg_free(gw_thread_msg *message)
{
    if (!message || --message->holders)
        return;
    gw_buf_free(&message->frame);
    free(message);
}

bool gw_thread_msg_post(gw_thread_msg *kept, gw_loop *loop,
                        void (*deliver)(void *to, const gw_msg *msg), void *to, const gw_msg *msg)
{
    bool reuse = kept && kept->holders == 1 && !kept->frame.failed;
    gw_thread_msg *message = reuse ? kept : gw_thread_msg_new();
    if (!message)
        return false;
    message->holders += reuse;
    message->deliver = deliver;
    message->to = to;
    message->frame.size = 0;
    gw_frame_write(&message->frame, msg);
    if (message->frame.failed) {
        gw_thread_msg_free(message);
        return false;
    }
    gw_loop_post(loop, &message->task);
    return true;
}
