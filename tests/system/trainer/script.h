/*
 * The language of scripted_trainer. A script has one statement on each line, or between
 * semicolons:
 *
 *     VERB [SUBJECT] [KEY=VALUE...]
 *
 * Single quotes keep spaces, commas and semicolons, and %XX is a byte. A subject or value such as
 * 1,2,6 is a list, from which each rank takes its own entry, cyclically. Any statement takes:
 *
 *     rank=0|2        only these ranks run it
 *     round=5         only in this round, from 0, of the innermost loop
 *     once=NAME       only if no process of the test has got here with NAME
 *     expect=JOB|OK   the statuses, less their prefix, that its call may return; or "any"
 *
 * The verbs are described in verbs_*.c.
 */
#ifndef TRAINER_SCRIPT_H
#define TRAINER_SCRIPT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_WORDS = 16 };

typedef struct statement {
    char *words[MAX_WORDS];
    size_t count;
    bool used[MAX_WORDS];
} statement;

/* Cuts up `text` in place. The result lives until exit. */
statement *script_parse(char *text, size_t *count);

/* Chooses the entry of lists. */
void script_set_rank(int rank);
int script_rank(void);

/* These return text that lives for the next few dozen calls. */
const char *subject(statement *s, const char *otherwise);
const char *option(statement *s, const char *key, const char *otherwise);

uint64_t count_option(statement *s, const char *key, uint64_t otherwise);
uint64_t to_count(const char *text);
double to_real(const char *text);

/* Whether `word` is one of `choices`, such as "a|b". */
bool among(const char *word, const char *choices);

/* Ends the process if the statement has a word that nothing asked for. */
void require_all_used(const statement *s);

/* A mistake in the test itself: exits with status 99. */
_Noreturn void script_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
