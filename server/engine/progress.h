/* The engine's loop, which drains the work queues (core/work.h) in order of priority. */
#ifndef GW_SERVER_ENGINE_PROGRESS_H
#define GW_SERVER_ENGINE_PROGRESS_H

#include "server/engine/core/types.h"

/* Does all the work that can be done now. Every event's handler ends with this. */
void gw_engine_progress(gw_engine *engine);

#endif
