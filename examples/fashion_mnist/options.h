/* The example's command line. */
#ifndef OPTIONS_H
#define OPTIONS_H

#include <stddef.h>

typedef struct options {
    size_t epochs;
    size_t steps; /* 0: as many as the epochs take */
    size_t batch; /* over all trainers */
    size_t hidden;
    size_t pace;      /* milliseconds that a gradient takes at least; may be 0 */
    size_t straggler; /* the last rank's pace is this many times slower */
    const char *data;
    const char *settings;   /* NULL: Adam with a cosine schedule */
    const char *save;       /* may be NULL */
    const char *checkpoint; /* may be NULL */
} options;

/* Exits after --help, and with status 2 on wrong usage. */
options options_parse(int argc, char **argv);

#endif
