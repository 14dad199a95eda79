/*
 * Fills the catalog from a checkpoint or a model file, and checks that the program declares the
 * same names. A name that differs would train from other values than the user asked for, with no
 * other sign of it.
 */
#ifndef GW_SERVER_COORDINATOR_TENSORS_RESTORE_H
#define GW_SERVER_COORDINATOR_TENSORS_RESTORE_H

#include "server/checkpoint/files.h"
#include "server/coordinator/tensors/catalog.h"

/* Adds an entry for each tensor and alias of the manifest. */
gw_status gw_restore_add_entries(gw_catalog *catalog, const gw_manifest *manifest, gw_error *err);

/* Has the engines load a checkpoint's tensors. A model's wait to be declared, to get their rule. */
void gw_restore_load(gw_catalog *catalog);

/*
 * Replaces a restored entry with one called `name` that is yet to be made from the file. Engines
 * convert and place a tensor as they read it, so another type or name needs a new entry.
 */
gw_status gw_restore_as(gw_catalog *catalog, gw_entry **entry, const char *name, gw_error *err);

/*
 * Fails the job unless the restored and the declared tensors are the same, or restore_partial is
 * set. Until the job has `trained` it may yet declare more, so only extra names are an error.
 */
void gw_restore_check(gw_catalog *catalog, bool trained);

#endif
