/* What the files of this directory share. */
#ifndef GW_CLIENT_DEVICE_STATE_H
#define GW_CLIENT_DEVICE_STATE_H

#include "client/runtime/client.h"

/* Device memory that a NIC has been given, or has refused. */
struct gw_registration {
    gw_link link;
    gw_unit *unit;
    gw_extent extent;
    gw_region region;
    gw_path path;
    _Atomic size_t users;
    char reason[GW_REASON_BYTES];
};

/* One buffer of a request. Its spans point to `region`. */
typedef struct gw_loan {
    gw_region region;
    gw_loans *loans;
    gw_unit *unit;                 /* NULL for host memory */
    gw_registration *registration; /* may be NULL */
    gw_path path;
    char reason[GW_REASON_BYTES];
    gw_chore wait; /* for the caller's stream, if it has an event */
} gw_loan;

struct gw_loans {
    gw_client *client;
    gw_request *request; /* NULL once that has ended */
    gw_loan sides[2];    /* in and out */
    gw_chore scan;       /* of the gradient; it counts among both of the below */
    unsigned waits, copies;
    bool ending;
    gw_time since;
};

static inline gw_loan *gw_loan_of(gw_span span)
{
    return gw_span_on_device(span) ? GW_OWNER(span.region, gw_loan, region) : NULL;
}

/* devices.c */
gw_status gw_devices_unit(gw_client *client, const gw_place *place, gw_unit **unit, gw_error *err);

/* registry.c. The first fills in the loan's path, and fails only if the direct one was named. */
gw_status gw_registry_choose(gw_client *client, gw_loan *loan, bool managed, bool promised,
                             gw_error *err);
void gw_registry_clear(gw_client *client, gw_unit *unit);

/* loans.c */
void gw_loans_copy_ended(gw_loans *loans);

/* gate.c. A failure makes the trainer leave, since part of a request cannot be taken back. */
void gw_gate_init(gw_devices *devices);
void gw_gate_tick(gw_client *client);
void gw_devices_fail(gw_client *client, const gw_error *why);

/* staging.c */
void gw_staging_tick(gw_client *client);

/* paths.c */
void gw_paths_note(gw_client *client, const gw_unit *unit, gw_path path, const char *reason);
void gw_paths_note_loan(const gw_loan *loan);

#endif
