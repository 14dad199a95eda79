/* Checks on the settings of a job that go beyond the limits of a single value. */
#ifndef GW_COMMON_CONFIG_SETTINGS_CHECK_H
#define GW_COMMON_CONFIG_SETTINGS_CHECK_H

#include "common/config/settings.h"

/* The checks that any process can make. gw_settings_finish() makes them. */
gw_status gw_settings_check(const gw_settings *settings, gw_error *err);

/*
 * The further checks of a process that starts a job as its coordinator. With etcd or state_dir, it
 * also gives coordinator_wait its default. `in_server` says that the process is a server too.
 */
gw_status gw_settings_finish_coordinator(gw_settings *settings, bool in_server, gw_error *err);

#endif
