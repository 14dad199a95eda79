/* Settings that come from outside the program: environment variables and files of secrets. */
#ifndef GW_COMMON_CONFIG_ENVIRONMENT_H
#define GW_COMMON_CONFIG_ENVIRONMENT_H

#include "common/config/settings.h"

/*
 * Fills in the settings that were not given, from GW_ variables, and the rank also from a
 * launcher's variables. Reads token_file and etcd_password_file. Sets the level and format of
 * `log`, and warns there of unknown GW_ variables.
 */
gw_status gw_settings_read_environment(gw_settings *settings, gw_logger *log, gw_error *err);

#endif
