#include "common/base/text.h"

#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/base/list.h"

/* The length of the character at `at`, or 0 if it is malformed. */
static size_t decode(const unsigned char *at, uint32_t *code)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    *code = at[0];
    if (at[0] < 0x80)
        return 1;
    size_t length = at[0] >= 0xf8   ? 0
                    : at[0] >= 0xf0 ? 4
                    : at[0] >= 0xe0 ? 3
                    : at[0] >= 0xc0 ? 2
                                    : 0;
    *code &= 0xffU >> (length + 1);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (at[i] & 0x3f);
    }
    bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code < smallest[length] || *code > 0x10ffff || surrogate ? 0 : length;
}

bool gw_utf8_valid(const char *text)
{
    while (*text) {
        uint32_t code;
        size_t length = decode((const unsigned char *)text, &code);
        if (!length)
            return false;
        text += length;
    }
    return true;
}

/* Control characters, Unicode's line ends, and those that reverse the text around them. */
static bool is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

size_t gw_escape(char *out, size_t size, const char *text)
{
    size_t used = 0;
    while (*text) {
        uint32_t code;
        size_t length = decode((const unsigned char *)text, &code);
        bool plain = length && !is_control(code);
        if (used + (plain ? length : 4) >= size)
            break;
        if (plain)
            memcpy(out + used, text, length);
        else
            snprintf(out + used, 5, "\\x%02x", (unsigned char)*text);
        used += plain ? length : 4;
        text += plain ? length : 1;
    }
    out[used] = '\0';
    return used;
}

void gw_print_line(FILE *stream, const char *format, ...)
{
    char line[2 * PATH_MAX], escaped[4 * sizeof line];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    gw_escape(escaped, sizeof escaped, line);
    fprintf(stream, "%s\n", escaped);
}

size_t gw_escape_json(char *out, size_t size, const char *text)
{
    size_t used = 0;
    while (*text) {
        char piece[8] = "";
        uint32_t code;
        size_t length = decode((const unsigned char *)text, &code);
        if (!length)
            snprintf(piece, sizeof piece, "\\\\x%02x", (unsigned char)*text);
        else if (is_control(code))
            snprintf(piece, sizeof piece, "\\u%04x", code);
        else if (code == '"' || code == '\\')
            snprintf(piece, sizeof piece, "\\%c", *text);
        else
            memcpy(piece, text, length);
        size_t bytes = strlen(piece);
        if (used + bytes >= size)
            break;
        memcpy(out + used, piece, bytes);
        used += bytes;
        text += length ? length : 1;
    }
    out[used] = '\0';
    return used;
}

/* Beyond ASCII: the no-break space, the zero-width space and the byte-order mark. */
static bool is_blank(uint32_t code)
{
    return code == ' ' || (code >= '\t' && code <= '\r') || code == 0xa0 || code == 0x200b ||
           code == 0xfeff;
}

size_t gw_trim(const char **text)
{
    const char *start = NULL, *end = *text;
    for (const char *at = *text; *at;) {
        uint32_t code;
        size_t length = decode((const unsigned char *)at, &code);
        bool blank = length && is_blank(code);
        if (!blank && !start)
            start = at;
        at += length ? length : 1;
        if (!blank)
            end = at;
    }
    *text = start ? start : end;
    return (size_t)(end - *text);
}

static bool is_printable(const char *text)
{
    for (size_t length; *text; text += length) {
        uint32_t code;
        length = decode((const unsigned char *)text, &code);
        if (!length || is_control(code))
            return false;
    }
    return true;
}

/* Only the $'...' form can spell a byte that must not reach the terminal. */
size_t gw_edit_distance(const char *typed, const char *name)
{
    size_t costs[64 + 1], length = strnlen(name, GW_LENGTH(costs) - 1);
    for (size_t j = 0; j <= length; j++)
        costs[j] = j;
    for (; *typed; typed++) {
        size_t diagonal = costs[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replace = diagonal + (*typed != name[j - 1]);
            diagonal = costs[j];
            costs[j] = GW_MIN(replace, GW_MIN(costs[j], costs[j - 1]) + 1);
        }
    }
    return costs[length];
}

void gw_append_shell_word(char *out, size_t size, const char *word)
{
    bool printable = is_printable(word);
    bool bare = printable && *word && !strpbrk(word, " !\"#$&'()*;<>?[\\]^`{|}~");
    gw_append(out, size, "%s", bare ? "" : printable ? "'" : "$'");
    for (; *word; word++) {
        unsigned char byte = (unsigned char)*word;
        if (printable && byte == '\'')
            gw_append(out, size, "'\"'\"'");
        else if (printable || (byte >= ' ' && byte < 0x7f && !strchr("'\\", byte)))
            gw_append(out, size, "%c", byte);
        else
            gw_append(out, size, "\\%03o", byte);
    }
    gw_append(out, size, "%s", bare ? "" : "'");
}

void gw_append(char *out, size_t size, const char *format, ...)
{
    size_t used = strlen(out);
    va_list args;
    va_start(args, format);
    vsnprintf(out + used, size - used, format, args);
    va_end(args);
}

gw_words gw_size_text(uint64_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < GW_LENGTH(units); unit++)
        value /= 1024;
    gw_words words;
    snprintf(words.text, sizeof words.text, "%.4g %s", value, units[unit]);
    return words;
}

void gw_ranks_add(gw_ranks *ranks, uint32_t rank)
{
    if (ranks->count < GW_LENGTH(ranks->first))
        ranks->first[ranks->count] = rank;
    ranks->count++;
}

gw_words gw_ranks_text(const gw_ranks *ranks)
{
    gw_words words = {""};
    uint32_t shown = GW_MIN(ranks->count, (uint32_t)GW_LENGTH(ranks->first));
    for (uint32_t i = 0; i < shown; i++)
        gw_append(words.text, sizeof words.text, "%srank %" PRIu32, i ? ", " : "", ranks->first[i]);
    if (shown < ranks->count)
        gw_append(words.text, sizeof words.text, " and %" PRIu32 " more", ranks->count - shown);
    return words;
}
