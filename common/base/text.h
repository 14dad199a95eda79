/* Building and checking text. */
#ifndef GW_COMMON_BASE_TEXT_H
#define GW_COMMON_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "common/base/status.h"

/* The characters of a host name that DNS can find. The kernel allows any byte in one. */
#define GW_HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

bool gw_utf8_valid(const char *text);

/*
 * Copies text so that it is one line of valid UTF-8 that cannot steer a terminal: control
 * characters and stray bytes become \xNN. Cuts it to fit, between characters. Returns the length.
 */
size_t gw_escape(char *out, size_t size, const char *text);

/* Prints one line of a command's output, escaped so that no name or path can steer the terminal. */
void gw_print_line(FILE *stream, const char *format, ...) GW_PRINTF(2, 3);

/* As gw_escape(), for the inside of a JSON string, where only stray bytes are read back as \xNN. */
size_t gw_escape_json(char *out, size_t size, const char *text);

/*
 * Moves `*text` past leading white space, and returns the length of the rest less trailing white
 * space. That includes line ends, and the invisible characters that editors and web pages add.
 */
size_t gw_trim(const char **text);

/* A word that needs more edits than this is not taken for a misspelling. */
enum { GW_MAX_TYPOS = 2 };

/* The edits needed to turn `typed` into `name`, of which only the first 64 bytes count. */
size_t gw_edit_distance(const char *typed, const char *name);

/* Appends one word of a command for the user to run, quoted so that a shell reads these bytes. */
void gw_append_shell_word(char *out, size_t size, const char *word);

/* Appends to the string in `out`, cutting what does not fit. */
void gw_append(char *out, size_t size, const char *format, ...) GW_PRINTF(3, 4);

/*
 * A short text. It is returned by value, so that one call can have several as arguments, such as
 * gw_size_text(n).text.
 */
typedef struct gw_words {
    char text[160];
} gw_words;

/* "1.5 MiB" */
gw_words gw_size_text(uint64_t bytes);

/* Collects ranks, in rising order, for a message. */
typedef struct gw_ranks {
    uint32_t count;
    uint32_t first[12];
} gw_ranks;

void gw_ranks_add(gw_ranks *ranks, uint32_t rank);

/* "rank 2", "rank 0, rank 2" or "rank 0, ... and 88 more". */
gw_words gw_ranks_text(const gw_ranks *ranks);

#endif
