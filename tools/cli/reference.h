/*
 * The reference of all settings, as data. `gradwire settings` prints it as text or as
 * docs/settings.md, and tools/manual makes a man page of it.
 */
#ifndef GW_TOOLS_CLI_REFERENCE_H
#define GW_TOOLS_CLI_REFERENCE_H

#include "common/config/schema.h"

/* What the reference says of one setting, beyond its row's name, default and help. */
typedef struct gw_reference_entry {
    char accepts[256]; /* "a whole number from 1 to 256" */
    char scope[128];   /* who reads the setting, or which rules take it */
    char remark[256];  /* goes on from the help; may be empty */
} gw_reference_entry;

typedef struct gw_reference_section {
    const char *title;
    const char *intro; /* in Markdown: paragraphs, lists and `code` */
    const gw_schema *schema;
    gw_reference_entry (*describe)(const gw_setting *row);
} gw_reference_section;

/* The settings of jobs and processes, and then those of tensors. Ends with a NULL title. */
extern const gw_reference_section gw_reference[];

#endif
