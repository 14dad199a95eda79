/* The checks of `gradwire doctor`. Each is one function, and one row in doctor.c. */
#ifndef GW_TOOLS_DOCTOR_DOCTOR_H
#define GW_TOOLS_DOCTOR_DOCTOR_H

#include <jansson.h>

#include "common/transport/rdma/rdma.h"

typedef enum {
    GW_GRADE_OK,
    GW_GRADE_NOTE,    /* something is absent, which is normal */
    GW_GRADE_WARNING, /* a job would run, but more slowly than it could */
    GW_GRADE_FAILED   /* a job with these settings would not run */
} gw_grade;

typedef struct gw_check_context {
    const gw_settings *settings;
    const char *peer;  /* an address, or NULL */
    const char *check; /* the running one */
    json_t *findings;
    bool failed;
} gw_check_context;

/* A check makes any number of findings. `fix` may be NULL. */
void gw_find(gw_check_context *context, gw_grade grade, const char *fix, const char *format, ...)
    GW_PRINTF(4, 5);

/* The same from an error, whose text reads "the cause; the fix". */
void gw_find_error(gw_check_context *context, gw_grade grade, const char *prefix, const char *text);

/* rdma.c. The first leaves NULL on failure. */
gw_status gw_check_open_rdma(const gw_check_context *context, gw_rdma **rdma, bool *present,
                             gw_error *err);
void gw_check_rdma(gw_check_context *context);
void gw_check_locked_memory(gw_check_context *context);

/* devices.c */
void gw_check_cuda(gw_check_context *context);
void gw_check_ascend(gw_check_context *context);
void gw_check_device_paths(gw_check_context *context);

/* settings.c */
void gw_check_settings(gw_check_context *context);

/* job.c */
void gw_check_job(gw_check_context *context);

/* ports.c, host.c and names.c */
void gw_check_ports(gw_check_context *context);
void gw_check_open_files(gw_check_context *context);
void gw_check_huge_pages(gw_check_context *context);
void gw_check_names(gw_check_context *context);

/* peer.c. The first tries every transport to a server; `who` is "server 3", or empty. */
void gw_check_connect(gw_check_context *context, const char *who, const gw_address *address);
void gw_check_peer(gw_check_context *context);

/* listen.c: answers peers until a signal comes. */
void gw_doctor_hold_signals(void);
gw_status gw_doctor_listen(const gw_settings *given, const gw_logger *log, gw_error *err);

#endif
