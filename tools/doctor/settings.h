/* The doctor's check of the keys, directories and checkpoints that the settings name. */
#ifndef GW_TOOLS_DOCTOR_SETTINGS_H
#define GW_TOOLS_DOCTOR_SETTINGS_H

#include "tools/doctor/check.h"

/* Tries to use each of them, and leaves no file behind. */
void gw_check_settings(gw_check_context *context);

#endif
