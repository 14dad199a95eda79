/* Failures as a status with its explanation. */
#ifndef GW_COMMON_BASE_STATUS_H
#define GW_COMMON_BASE_STATUS_H

#include <gradwire/types.h>

#define GW_PRINTF(string, first) __attribute__((format(printf, string, first)))

enum { GW_ERROR_BYTES = 2048, GW_STATUS_COUNT = GW_ERR_OVERFLOW + 1 };

typedef struct gw_error {
    gw_status status;
    char text[GW_ERROR_BYTES];
} gw_error;

/* Fills `err`. The arguments may point into err->text, to wrap an earlier failure. */
void gw_error_set(gw_error *err, gw_status status, const char *format, ...) GW_PRINTF(3, 4);

/* gw_error_set() as an expression whose value is the status, which is evaluated twice. */
#define gw_fail(err, status, ...) (gw_error_set(err, status, __VA_ARGS__), (status))

const char *gw_status_text(gw_status status);

/* strerror() that is safe in threads; valid until the thread's next call. */
const char *gw_errno_text(int code);

#endif
