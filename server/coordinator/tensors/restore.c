#include "server/coordinator/tensors/restore.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "server/coordinator/job/job.h"
#include "server/coordinator/members/outcome.h"
#include "server/coordinator/tensors/creation.h"

enum { NAMES_SHOWN = 4, LIST_BYTES = 256 };

gw_status gw_restore_add_entries(gw_catalog *catalog, const gw_manifest *manifest, gw_error *err)
{
    gw_job *job = catalog->job;
    catalog->restore.path = strdup(job->config.restore_path);
    if (!catalog->restore.path)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    for (const gw_ckpt_tensor *t = manifest->tensors;
         t < manifest->tensors + manifest->tensor_count; t++) {
        gw_entry *entry;
        if (gw_catalog_add_named(catalog, &t->spec, &entry, err))
            return err->status;
        entry->from_model = job->config.restore_is_model;
        entry->from_checkpoint = !entry->from_model;
        entry->original = t->spec.options;
        entry->step = entry->first_step = entry->saved_step = t->step;
        entry->snapshot = (gw_snapshot_entry){.step = t->step, .hyper = t->hyper};
    }
    for (size_t i = 0; i < manifest->alias_count; i++)
        if (gw_catalog_add_alias(catalog, manifest->aliases[i].name, manifest->aliases[i].target,
                                 err))
            return err->status;
    if (job->config.restore_is_model)
        gw_log(job->log, GW_LOG_INFO, "taking initial values from %s", catalog->restore.path);
    else
        gw_log(job->log, GW_LOG_INFO, "restoring step %" PRIu64 " from %s", manifest->step,
               catalog->restore.path);
    return GW_OK;
}

void gw_restore_load(gw_catalog *catalog)
{
    for (size_t id = 0; id < gw_entry_count(catalog); id++) {
        gw_entry *entry = gw_entry_at(catalog, id);
        if (entry->from_checkpoint) {
            catalog->restore.loading++;
            gw_catalog_make(catalog, entry);
        }
    }
}

gw_status gw_restore_as(gw_catalog *catalog, gw_entry **entry, const char *name, gw_error *err)
{
    gw_entry saved = **entry;
    char *in_file = strdup(saved.restored_as ? saved.restored_as : saved.spec.name);
    saved.spec.name = name;
    gw_catalog_discard(catalog, *entry, false);
    if (in_file ? gw_catalog_add_named(catalog, &saved.spec, entry, err)
                : gw_catalog_out_of_memory(err)) {
        free(in_file);
        gw_fail_job(catalog->members, GW_ERR_LIMIT, "cannot restore '%s': %s", name, err->text);
        return GW_ERR_LIMIT;
    }
    (*entry)->restored_as = in_file;
    (*entry)->from_checkpoint = saved.from_checkpoint;
    (*entry)->from_model = saved.from_model;
    (*entry)->original = saved.original;
    (*entry)->step = (*entry)->first_step = (*entry)->saved_step = saved.first_step;
    (*entry)->snapshot =
        (gw_snapshot_entry){.step = saved.first_step, .hyper = saved.snapshot.hyper};
    return GW_OK;
}

/* ---- Checking the names ---- */

typedef struct name_list {
    uint32_t count;
    char text[LIST_BYTES];
} name_list;

static void add_name(name_list *list, const char *name)
{
    if (list->count++ < NAMES_SHOWN)
        gw_append(list->text, sizeof list->text, "%s'%.56s'", list->count > 1 ? ", " : "", name);
}

static void describe(const name_list *list, const char *heading, gw_error *err)
{
    gw_append(err->text, sizeof err->text, " %s: %s", heading, list->count ? list->text : "none");
    if (list->count > NAMES_SHOWN)
        gw_append(err->text, sizeof err->text, " and %u more", list->count - NAMES_SHOWN);
    gw_append(err->text, sizeof err->text, ".");
}

/* A model's entry of a type that no tensor can have does not count: most programs cannot use it. */
static bool is_undeclared(const gw_catalog *catalog, const gw_entry *entry)
{
    uint32_t dtype = entry->spec.dtype;
    bool declarable = gw_dtype_is_float(dtype) || (dtype == GW_I64 && gw_in_rounds(catalog->job));
    return !entry->read_by_name && (entry->from_checkpoint ||
                                    (entry->from_model && entry->state == GW_UNMADE && declarable));
}

/*
 * A mean that was given no initial values has none that a restore could have replaced. Checkpoints
 * of gradwire 0.3, which have no id, could not hold stored arrays.
 */
static bool is_unrestored(const gw_catalog *catalog, const gw_entry *entry)
{
    if (entry->spec.stored && !catalog->job->config.restore_is_model &&
        !catalog->job->last_checkpoint_id)
        return false;
    return entry->unrestored && entry->state != GW_UNMADE && (entry->spec.sparse || entry->attempt);
}

void gw_restore_check(gw_catalog *catalog, bool trained)
{
    name_list undeclared = {0}, unrestored = {0};
    if (!catalog->restore.path || catalog->restore.checked)
        return;
    GW_EACH_ENTRY (entry, catalog) {
        if (gw_spec_is_bookkeeping(&entry->spec))
            continue;
        if (is_undeclared(catalog, entry))
            add_name(&undeclared, entry->spec.name);
        else if (is_unrestored(catalog, entry))
            add_name(&unrestored, entry->spec.name);
    }
    catalog->restore.checked = trained || unrestored.count;
    if (!unrestored.count && (!undeclared.count || !trained))
        return;
    gw_error lists = {.status = GW_ERR_MISMATCH, .text = ""};
    describe(&undeclared, "Stored, but not declared", &lists);
    describe(&unrestored, "Declared, but not stored", &lists);
    if (catalog->job->settings->job.restore_partial)
        gw_log(catalog->job->log, GW_LOG_INFO, "%s is restored in part.%s", catalog->restore.path,
               lists.text);
    else
        gw_fail_job(catalog->members, lists.status,
                    "the trainers' tensors are not those of %.200s.%s Make the names "
                    "agree, or pass --restore-partial to train the rest from their "
                    "initial values",
                    catalog->restore.path, lists.text);
}
