/* Writes a man page, in the man(7) macros. */
#ifndef GW_TOOLS_MANUAL_ROFF_H
#define GW_TOOLS_MANUAL_ROFF_H

#include <stdbool.h>
#include <stdio.h>

#include "common/base/status.h"

typedef struct gw_roff {
    FILE *out;
    bool after_heading;   /* nothing has followed the last heading yet */
    bool wants_paragraph; /* the next text starts a paragraph */
} gw_roff;

/* Starts the page `name`(`section`). Its date is SOURCE_DATE_EPOCH's, or else today's. */
gw_roff gw_roff_begin(FILE *out, const char *name, int section, const char *summary);

/* The title is put in capitals. */
void gw_roff_section(gw_roff *page, const char *title);
void gw_roff_subsection(gw_roff *page, const char *title);

/* Running text, in which `code` becomes bold and an empty line starts a paragraph. */
void gw_roff_text(gw_roff *page, const char *format, ...) GW_PRINTF(2, 3);
void gw_roff_paragraph(gw_roff *page);

/* A bold tag, such as a flag. The text that follows is indented under it. */
void gw_roff_item(gw_roff *page, const char *tag);

/* A bold line of code. With `joined` it shares the text that follows with the line before it. */
void gw_roff_code(gw_roff *page, const char *line, bool joined);

#endif
