#include "tools/manual/interface.h"

#include <string.h>

#include "common/base/text.h"
#include "tools/manual/roff.h"

enum { LINE_BYTES = 512, COMMENT_BYTES = 8192 };

/* Gathers one entry: a comment, and the declarations that it describes. */
typedef struct reader {
    gw_roff page;
    bool in_comment;
    bool has_code;                /* the entry has printed a declaration */
    char declaration[LINE_BYTES]; /* the lines so far of one that spans several */
    char comment[COMMENT_BYTES];
} reader;

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static void end_entry(reader *r)
{
    gw_roff_text(&r->page, "%s", r->comment);
    gw_roff_paragraph(&r->page);
    r->has_code = false;
    *r->comment = '\0';
}

static void read_comment(reader *r, char *line)
{
    static const char rule[] = "---- ";
    char *end = strstr(line, "*/");
    r->in_comment = !end;
    if (end)
        *end = '\0';
    line += strspn(line, "/* ");
    for (end = line + strlen(line); end > line && end[-1] == ' ';)
        *--end = '\0';
    if (starts_with(line, rule) && strlen(line) > 2 * strlen(rule)) {
        *(end - strlen(rule)) = '\0';
        gw_roff_section(&r->page, line + strlen(rule));
    } else if (*line) {
        gw_append(r->comment, sizeof r->comment, " %s", line);
    }
}

/* Joins the lines of a parameter list, and leaves one space between words. */
static void read_code(reader *r, char *line)
{
    char *text = r->declaration, *rest;
    for (const char *word = strtok_r(line, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        gw_append(text, LINE_BYTES, "%s%s", *text ? " " : "",
                  strcmp(word, "/**<") == 0 ? "/*" : word);
    if (strchr(text, '(') && text[strlen(text) - 1] == ',')
        return;
    gw_roff_code(&r->page, text, r->has_code);
    r->has_code = true;
    *text = '\0';
}

/* The preprocessor's lines, the brackets for C++, and the title, which the page has in NAME. */
static bool is_left_out(const char *line)
{
    return *line == '#' || starts_with(line, "extern \"C\"") || strcmp(line, "}") == 0 ||
           starts_with(line, " * gradwire: ");
}

static void read_header(reader *r, const char *title, FILE *header)
{
    char line[LINE_BYTES];
    gw_roff_section(&r->page, title);
    while (fgets(line, sizeof line, header)) {
        line[strcspn(line, "\n")] = '\0';
        if (is_left_out(line))
            continue;
        if (r->in_comment || starts_with(line, "/*"))
            read_comment(r, line);
        else if (*line)
            read_code(r, line);
        else
            end_entry(r);
    }
    end_entry(r);
}

void gw_manual_interface(FILE *out, FILE *functions, FILE *types)
{
    reader r = {.page = gw_roff_begin(out, "gradwire", 3, "the C interface for trainers")};
    gw_roff_section(&r.page, "Synopsis");
    gw_roff_code(&r.page, "#include <gradwire.h>", false);
    gw_roff_code(&r.page, "cc train.c $(pkg-config --cflags --libs gradwire)", false);
    read_header(&r, "Description", functions);
    read_header(&r, "Types", types);
    gw_roff_section(&r.page, "See also");
    gw_roff_text(&r.page, "`gradwire`(1), `gradwire-settings`(7)");
}
