/*
 * scripted_trainer SCRIPT: a trainer that does what a test tells it to; script.h has the language.
 * Loops nest, and each closes with `end`:
 *
 *     repeat N                 N rounds
 *     until TENSOR step=N      rounds until the tensor's next step is N
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "trainer.h"

gw_client *client;

static bool is(const statement *s, const char *name)
{
    return strcmp(s->words[0], name) == 0;
}

static bool opens_loop(const statement *s)
{
    return is(s, "repeat") || is(s, "until");
}

static bool among_numbers(uint64_t number, const char *choices)
{
    char text[32];
    snprintf(text, sizeof text, "%llu", (unsigned long long)number);
    return !choices || among(text, choices);
}

static bool applies(statement *s, uint64_t round)
{
    if (!among_numbers((uint64_t)script_rank(), option(s, "rank", NULL)) ||
        !among_numbers(round, option(s, "round", NULL)))
        return false;
    const char *once = option(s, "once", NULL);
    int fd = once ? open(once, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;
    if (fd >= 0)
        close(fd);
    return !once || fd >= 0;
}

static void run_verb(statement *s)
{
    const verb *const tables[] = {job_verbs, process_verbs, table_verbs, tensor_verbs};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) {
        for (const verb *v = tables[i]; v->name; v++) {
            if (is(s, v->name)) {
                v->run(s);
                require_all_used(s);
                return;
            }
        }
    }
    script_error("there is no verb '%s'", s->words[0]);
}

static statement *end_of_loop(statement *s, const statement *limit)
{
    for (int depth = 0; s < limit; s++) {
        depth += opens_loop(s) - is(s, "end");
        if (!depth)
            return s;
    }
    script_error("a loop has no end");
}

static bool goes_on(statement *loop, uint64_t round)
{
    if (is(loop, "repeat"))
        return round < to_count(subject(loop, NULL));
    return next_step(subject(loop, NULL)) < count_option(loop, "step", 0);
}

static void run_block(statement *s, const statement *limit, uint64_t round)
{
    for (; s < limit; s++) {
        if (!opens_loop(s)) {
            if (applies(s, round))
                run_verb(s);
            continue;
        }
        statement *end = end_of_loop(s, limit);
        if (applies(s, round)) {
            for (uint64_t inner = 0; goes_on(s, inner); inner++)
                run_block(s + 1, end, inner);
            require_all_used(s);
        }
        s = end;
    }
}

int main(int argc, char **argv)
{
    if (argc != 2)
        script_error("usage: scripted_trainer SCRIPT");
    const char *rank = getenv("GW_RANK");
    script_set_rank(rank ? (int)to_count(rank) : 0);
    size_t count;
    statement *statements = script_parse(argv[1], &count);
    run_block(statements, statements + count, 0);
    return 0;
}
