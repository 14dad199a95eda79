/* One setting's value, to and from text, for schema.c. `field` points at the value itself. */
#ifndef GW_COMMON_CONFIG_SCHEMA_VALUE_H
#define GW_COMMON_CONFIG_SCHEMA_VALUE_H

#include "common/config/schema.h"

bool gw_setting_read(const gw_setting *row, const char *text, void *field);
bool gw_setting_valid(const gw_setting *row, const void *field);
size_t gw_setting_size(const gw_setting *row);

#endif
