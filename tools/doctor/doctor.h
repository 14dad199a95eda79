/* `gradwire doctor`, which runs every check (check.h) and prints the findings. */
#ifndef GW_TOOLS_DOCTOR_DOCTOR_H
#define GW_TOOLS_DOCTOR_DOCTOR_H

#include "common/config/command.h"

extern const gw_command gw_cmd_doctor;

#endif
