/* The man pages that are printed from the tables of commands and settings. */
#ifndef GW_TOOLS_MANUAL_PAGES_H
#define GW_TOOLS_MANUAL_PAGES_H

#include <stdio.h>

/* gradwire(1) */
void gw_manual_commands(FILE *out);

/* gradwire-settings(7) */
void gw_manual_settings(FILE *out);

#endif
