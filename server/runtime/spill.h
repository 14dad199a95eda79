/*
 * Under mode=rounds: the file that holds the uploads for which an engine has no memory, and the
 * thread that writes and reads it.
 */
#ifndef GW_SERVER_RUNTIME_SPILL_H
#define GW_SERVER_RUNTIME_SPILL_H

#include "common/os/loop.h"
#include "server/engine/engine.h"

typedef struct gw_spill gw_spill;

/*
 * The file has no name, so nothing is left behind. A `directory` that was named is tried at once;
 * the default, for an empty one, only when it is needed. Every call is for the engine's thread.
 */
gw_status gw_spill_open(const char *directory, gw_engine *engine, gw_loop *loop, gw_spill **out,
                        gw_error *err);

void gw_spill_submit(gw_spill *spill, gw_spill_job *job);

/* Once the loop has stopped. The engine does not hear of unfinished jobs. Takes NULL. */
void gw_spill_close(gw_spill *spill);

#endif
