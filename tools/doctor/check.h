/*
 * What a check of `gradwire doctor` is given, and how it records its findings. Each check is one
 * function, listed in doctor.c.
 */
#ifndef GW_TOOLS_DOCTOR_CHECK_H
#define GW_TOOLS_DOCTOR_CHECK_H

#include <jansson.h>

#include "common/config/settings.h"

typedef enum {
    GW_GRADE_OK,
    GW_GRADE_NOTE,    /* something is absent, which is normal */
    GW_GRADE_WARNING, /* a job would run, but more slowly than it could */
    GW_GRADE_FAILED   /* a job with these settings would not run */
} gw_grade;

typedef struct gw_check_context {
    const gw_settings *settings;
    const char *peer;  /* the address on the command line, or NULL */
    const char *check; /* the name under which findings are filed */
    json_t *findings;
    bool failed;
} gw_check_context;

/* A check makes any number of findings. `fix` may be NULL. */
void gw_find(gw_check_context *context, gw_grade grade, const char *fix, const char *format, ...)
    GW_PRINTF(4, 5);

/*
 * Records `prefix` and the error's cause. The fix is the error's own or, if that has none,
 * `usual_fix`, which may be NULL.
 */
void gw_find_error(gw_check_context *context, gw_grade grade, const char *usual_fix,
                   const char *prefix, const gw_error *err);

#endif
