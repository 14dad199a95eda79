/* What catalog.c, which keeps the job's names, shares with arrays.c, which serves calls by name. */
#ifndef GW_SERVER_COORDINATOR_CATALOG_H
#define GW_SERVER_COORDINATOR_CATALOG_H

#include "server/coordinator/state.h"

/* ---- catalog.c ---- */

/* The entry that holds the name, or NULL. */
gw_entry *gw_catalog_find(const gw_coordinator *c, const char *name);

/* The entry at the end of any aliases from `entry`. Either may be NULL. */
gw_entry *gw_catalog_follow(const gw_coordinator *c, gw_entry *entry);

/* Adds an entry that is pending: it does not hold its name until it is published. */
gw_status gw_catalog_add(gw_coordinator *c, const gw_spec *spec, gw_entry **out, gw_error *err);

/* Gives a pending entry its name, and discards whatever had that. */
void gw_catalog_publish(gw_coordinator *c, gw_entry *entry);

gw_status gw_catalog_add_alias(gw_coordinator *c, const char *name, const char *target,
                               gw_error *err);

/* Has the engines make the entry, or learn of a change to it. It is GW_MAKING until all have. */
void gw_catalog_make(gw_coordinator *c, gw_entry *entry);
void gw_catalog_amend(gw_coordinator *c, gw_entry *entry);

/* Discards a restored entry, and leaves one called `name` that is yet to be made from the file. */
gw_status gw_catalog_restore_as(gw_coordinator *c, gw_entry **entry, const char *name,
                                gw_error *err);

/* Takes its name from the entry, which is freed once nothing needs it. */
void gw_catalog_discard(gw_coordinator *c, gw_entry *entry, bool keep_for_last_save);

/* Frees the entry if it is pending or discarded, and nothing needs it any more. Takes NULL. */
void gw_catalog_review(gw_coordinator *c, gw_entry *entry);

/* Whether some trainer has declared it, or is doing so. */
bool gw_entry_is_held(const gw_coordinator *c, const gw_entry *entry);

/* ---- arrays.c ---- */

/* Answers the calls that waited for the engines to make or amend the entry. */
void gw_arrays_made(gw_coordinator *c, uint32_t id, gw_status status, const char *text);

/* Ends the trainer's call by name. */
void gw_arrays_release(gw_member *trainer);

#endif
