#include "tools/manual/roff.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/base/list.h"

enum { TEXT_BYTES = 8192 };

static const struct {
    const char *plain, *roff;
} escapes[] = {{"\\", "\\e"},  {"-", "\\-"},   {"'", "\\(aq"},
               {"^", "\\(ha"}, {"×", "\\(mu"}, {"`", "\\(ga"}};

/* Writes the first character of `text`, escaped, and returns the rest. */
static const char *put_character(FILE *out, const char *text)
{
    for (size_t i = 0; i < GW_LENGTH(escapes); i++) {
        size_t length = strlen(escapes[i].plain);
        if (strncmp(text, escapes[i].plain, length) == 0) {
            fputs(escapes[i].roff, out);
            return text + length;
        }
    }
    fputc(*text, out);
    return text + 1;
}

static void put_between(FILE *out, const char *before, const char *text, const char *after)
{
    fputs(before, out);
    while (*text)
        text = put_character(out, text);
    fputs(after, out);
}

static void put_capitals(FILE *out, const char *text)
{
    for (; *text; text++)
        fputc(toupper((unsigned char)*text), out);
}

void gw_roff_section(gw_roff *page, const char *title)
{
    fputs(".SH \"", page->out);
    put_capitals(page->out, title);
    fputs("\"\n", page->out);
    *page = (gw_roff){.out = page->out, .after_heading = true};
}

void gw_roff_subsection(gw_roff *page, const char *title)
{
    put_between(page->out, ".SS \"", title, "\"\n");
    *page = (gw_roff){.out = page->out, .after_heading = true};
}

void gw_roff_item(gw_roff *page, const char *tag)
{
    put_between(page->out, ".TP\n\\fB", tag, "\\fR\n");
    *page = (gw_roff){.out = page->out};
}

void gw_roff_code(gw_roff *page, const char *line, bool joined)
{
    put_between(page->out, joined ? ".TQ\n\\fB" : ".TP 4\n\\fB", line, "\\fR\n");
    *page = (gw_roff){.out = page->out};
}

void gw_roff_paragraph(gw_roff *page)
{
    page->wants_paragraph = !page->after_heading;
}

static void put_line(gw_roff *page, const char *line)
{
    bool bold = false;
    if (page->wants_paragraph)
        fputs(".PP\n", page->out);
    if (*line == '.') /* or roff would take the line for a request */
        fputs("\\&", page->out);
    while (*line) {
        if (*line == '`') {
            bold = !bold;
            fputs(bold ? "\\fB" : "\\fR", page->out);
            line++;
        } else {
            line = put_character(page->out, line);
        }
    }
    fputc('\n', page->out);
    *page = (gw_roff){.out = page->out};
}

void gw_roff_text(gw_roff *page, const char *format, ...)
{
    char text[TEXT_BYTES], *rest = text;
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    for (const char *line; (line = strsep(&rest, "\n"));) {
        line += strspn(line, " ");
        if (*line)
            put_line(page, line);
        else if (rest)
            gw_roff_paragraph(page);
    }
}

gw_roff gw_roff_begin(FILE *out, const char *name, int section, const char *summary)
{
    const char *epoch = getenv("SOURCE_DATE_EPOCH");
    time_t now = epoch && *epoch ? (time_t)strtoll(epoch, NULL, 10) : time(NULL);
    gw_roff page = {.out = out};
    char date[16];
    strftime(date, sizeof date, "%F", gmtime_r(&now, &(struct tm){0}));
    fputs(".TH ", out);
    put_capitals(out, name);
    fprintf(out, " %d %s \"gradwire " GW_VERSION "\"\n.nh\n.ad l\n", section, date);
    gw_roff_section(&page, "Name");
    gw_roff_text(&page, "%s - %s", name, summary);
    return page;
}
