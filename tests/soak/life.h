/*
 * What tests/soak/soak expects of each of its trainers. One is started as PROGRAM LIFE PAUSE_MS,
 * steps until SIGTERM, and tells by its exit status why it ended.
 */
#ifndef GW_TESTS_SOAK_LIFE_H
#define GW_TESTS_SOAK_LIFE_H

#include <gradwire.h>
#include <signal.h>
#include <unistd.h>

enum { EXIT_JOB = 1, EXIT_USAGE = 2, EXIT_EVICTED = 3, EXIT_WRONG = 4 };

typedef struct soak_life {
    unsigned long number; /* which holder of its rank this process is */
    useconds_t pause;     /* in each step */
} soak_life;

extern gw_client *client;
extern volatile sig_atomic_t finishing;

/* Reads the arguments and connects. */
soak_life life_begin(int argc, char **argv);

/* Closes, and returns the exit status. */
int life_end(void);

__attribute__((format(printf, 2, 3))) _Noreturn void quit(int code, const char *format, ...);
void must(gw_status status);

#endif
