/*
 * The man page gradwire(3), made from the public headers. In those, a comment describes the
 * declarations that follow it up to the next empty line, and a comment that starts with four dashes
 * opens a section.
 */
#ifndef GW_TOOLS_MANUAL_INTERFACE_H
#define GW_TOOLS_MANUAL_INTERFACE_H

#include <stdio.h>

/* `functions` is gradwire.h, and `types` is gradwire/types.h. */
void gw_manual_interface(FILE *out, FILE *functions, FILE *types);

#endif
