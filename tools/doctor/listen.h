/*
 * `gradwire doctor --listen`: runs a real server, in a job that never starts, for the doctors of
 * other hosts to probe.
 */
#ifndef GW_TOOLS_DOCTOR_LISTEN_H
#define GW_TOOLS_DOCTOR_LISTEN_H

#include "common/config/settings.h"

/*
 * Blocks SIGINT and SIGTERM. Call it before a device driver starts a thread, which would otherwise
 * take the signal that is meant to end gw_doctor_listen().
 */
void gw_doctor_hold_signals(void);

/* Answers probes until a signal comes. */
gw_status gw_doctor_listen(const gw_settings *given, const gw_logger *log, gw_error *err);

#endif
