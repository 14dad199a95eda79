/* Failures as a status with its explanation. */
#ifndef GW_COMMON_BASE_STATUS_H
#define GW_COMMON_BASE_STATUS_H

#include <gradwire/types.h>

#define GW_PRINTF(string, first) __attribute__((format(printf, string, first)))

enum { GW_ERROR_BYTES = 2048, GW_STATUS_COUNT = GW_ERR_OVERFLOW + 1 };

typedef struct gw_error {
    gw_status status;
    char text[GW_ERROR_BYTES];
    unsigned fix_at; /* where the fix starts in `text`, or 0 if the error does not say */
} gw_error;

/* Fills `err`. The arguments may point into err->text, to wrap an earlier failure. */
void gw_error_set(gw_error *err, gw_status status, const char *format, ...) GW_PRINTF(3, 4);

/* gw_error_set() as an expression whose value is the status, which is evaluated twice. */
#define gw_fail(err, status, ...) (gw_error_set(err, status, __VA_ARGS__), (status))

/*
 * The same with the text "CAUSE; FIX", of which gw_error_fix() and gw_error_cause_length() give the
 * halves back. `fix` may be NULL. Wrapping the text in another error makes all of it the cause.
 */
void gw_error_set_with_fix(gw_error *err, gw_status status, const char *fix, const char *format,
                           ...) GW_PRINTF(4, 5);
#define gw_fail_with_fix(err, status, ...)                                                         \
    (gw_error_set_with_fix(err, status, __VA_ARGS__), (status))

const char *gw_error_fix(const gw_error *err); /* NULL if it has none */
int gw_error_cause_length(const gw_error *err);

const char *gw_status_text(gw_status status);

/* strerror() that is safe in threads; valid until the thread's next call. */
const char *gw_errno_text(int code);

#endif
