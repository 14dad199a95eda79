/* A message for another thread of this process. */
#ifndef GW_SERVER_RUNTIME_THREAD_MSG_H
#define GW_SERVER_RUNTIME_THREAD_MSG_H

#include "common/os/loop.h"
#include "common/proto/wire.h"

typedef struct gw_thread_msg gw_thread_msg;

/* One for a thread to post again and again, so that its routine messages allocate nothing. */
gw_thread_msg *gw_thread_msg_new(void);

/* Takes NULL. A letter that is on its way is still delivered. */
void gw_thread_msg_free(gw_thread_msg *message);

/* Makes a letter if `kept` is NULL or still on its way. False if memory ran out. */
bool gw_thread_msg_post(gw_thread_msg *kept, gw_loop *loop,
                        void (*deliver)(void *to, const gw_msg *msg), void *to, const gw_msg *msg);

#endif
