#include "script.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_STATEMENTS = 4096, TEXT_BYTES = 4096, TEXTS = 64 };

static int own_rank;

void script_set_rank(int rank)
{
    own_rank = rank;
}

int script_rank(void)
{
    return own_rank;
}

void script_error(const char *format, ...)
{
    char text[TEXT_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    fprintf(stderr, "script error: %s\n", text);
    _exit(99);
}

/* The length of `text` up to the first of `stops` that is outside quotes. */
static size_t span(const char *text, const char *stops)
{
    size_t length = 0;
    for (bool quoted = false; text[length] && (quoted || !strchr(stops, text[length])); length++)
        quoted ^= text[length] == '\'';
    return length;
}

static char *cut(char **rest, const char *stops)
{
    char *piece = *rest + strspn(*rest, stops);
    *rest = piece + span(piece, stops);
    if (**rest)
        *(*rest)++ = '\0';
    return *piece ? piece : NULL;
}

statement *script_parse(char *text, size_t *count)
{
    static statement statements[MAX_STATEMENTS];
    *count = 0;
    for (char *line; (line = cut(&text, ";\n"));) {
        if (*count == MAX_STATEMENTS)
            script_error("too many statements");
        statement *s = &statements[*count];
        for (char *word; (word = cut(&line, " "));) {
            if (s->count == MAX_WORDS)
                script_error("too many words after %s", s->words[0]);
            s->words[s->count++] = word;
        }
        *count += s->count > 0;
    }
    return statements;
}

static const char *own_entry(const char *list)
{
    int entries = 1;
    for (const char *at = list + span(list, ","); *at; at += 1 + span(at + 1, ","))
        entries++;
    for (int skipped = 0; skipped < own_rank % entries; skipped++)
        list += span(list, ",") + 1;
    return list;
}

static const char *decode(const char *list)
{
    static char texts[TEXTS][TEXT_BYTES];
    static size_t next;
    char *text = texts[next++ % TEXTS];
    const char *entry = own_entry(list);
    size_t length = span(entry, ","), used = 0;
    if (length >= TEXT_BYTES)
        script_error("a word is too long");
    for (size_t i = 0; i < length; i++) {
        if (entry[i] == '%' && i + 2 < length) {
            text[used++] = (char)strtol((char[]){entry[i + 1], entry[i + 2], '\0'}, NULL, 16);
            i += 2;
        } else if (entry[i] != '\'') {
            text[used++] = entry[i];
        }
    }
    text[used] = '\0';
    return text;
}

const char *subject(statement *s, const char *otherwise)
{
    if (s->count > 1 && !s->words[1][span(s->words[1], "=")]) {
        s->used[1] = true;
        return decode(s->words[1]);
    }
    if (!otherwise)
        script_error("%s needs a subject", s->words[0]);
    return decode(otherwise);
}

const char *option(statement *s, const char *key, const char *otherwise)
{
    size_t length = strlen(key);
    for (size_t i = 1; i < s->count; i++) {
        if (strncmp(s->words[i], key, length) == 0 && s->words[i][length] == '=') {
            s->used[i] = true;
            return decode(s->words[i] + length + 1);
        }
    }
    return otherwise ? decode(otherwise) : NULL;
}

uint64_t to_count(const char *text)
{
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    if (end == text || *end)
        script_error("'%s' is not a count", text);
    return value;
}

double to_real(const char *text)
{
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end)
        script_error("'%s' is not a number", text);
    return value;
}

uint64_t count_option(statement *s, const char *key, uint64_t otherwise)
{
    const char *text = option(s, key, NULL);
    return text ? to_count(text) : otherwise;
}

bool among(const char *word, const char *choices)
{
    for (;;) {
        size_t length = strcspn(choices, "|");
        if (length == strlen(word) && strncmp(word, choices, length) == 0)
            return true;
        if (!choices[length])
            return false;
        choices += length + 1;
    }
}

void require_all_used(const statement *s)
{
    for (size_t i = 1; i < s->count; i++)
        if (!s->used[i])
            script_error("%s does not take '%s'", s->words[0], s->words[i]);
}
