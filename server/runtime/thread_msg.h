/* A message for another thread of this process. */
#ifndef GW_SERVER_RUNTIME_THREAD_MSG_H
#define GW_SERVER_RUNTIME_THREAD_MSG_H

#include "common/os/loop.h"
#include "common/proto/wire.h"

typedef struct gw_thread_msg gw_thread_msg;

/* A message for one thread to post again and again, so that routine ones allocate nothing. */
gw_thread_msg *gw_thread_msg_new(void);

/* Takes NULL. A message that has been posted is still delivered. */
void gw_thread_msg_free(gw_thread_msg *message);

/*
 * Has `deliver` called on `loop` with a copy of `msg`. The copy is made in `kept`, unless that is
 * NULL or has yet to be delivered. False if memory ran out.
 */
bool gw_thread_msg_post(gw_thread_msg *kept, gw_loop *loop,
                        void (*deliver)(void *to, const gw_msg *msg), void *to, const gw_msg *msg);

#endif
