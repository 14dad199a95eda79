/* Takes the place of common/os/log.c, so that the product's log lines go into the trace. */
#include <stdarg.h>
#include <stdio.h>

#include "common/os/log.h"
#include "tests/sim/world.h"

void gw_log(const gw_logger *log, gw_log_level level, const char *format, ...)
{
    if (!world.verbose)
        return;
    char text[GW_ERROR_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    sim_trace("%s logs at level %d: %s", log->who, level, text);
}

/* Every peer here runs the real code, so either the sender or the receiver has a bug. */
void gw_log_bad_message(const gw_logger *log, gw_log_level level, const char *peer, uint32_t type)
{
    (void)level;
    sim_violation("%s rejects a message of type %u from %s", log->who, type, peer);
}
