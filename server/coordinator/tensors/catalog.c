#include "server/coordinator/tensors/catalog.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "server/coordinator/members/outcome.h"

static int by_name(const void *a, const void *b)
{
    return strcmp(((const gw_entry *)a)->spec.name, ((const gw_entry *)b)->spec.name);
}

static gw_entry **slot_of(const gw_catalog *catalog, uint32_t id)
{
    return (gw_entry **)(void *)catalog->entries.data + id;
}

static void free_entry(gw_entry *entry)
{
    gw_list_remove(&entry->waiting);
    free((char *)entry->spec.name);
    free(entry->uses);
    free(entry->create_error);
    free(entry->target);
    free(entry->restored_as);
    free(entry);
}

void gw_entry_changed(gw_catalog *catalog, gw_entry *entry)
{
    if (gw_job_is_logged(catalog->job) && !entry->changed)
        gw_buf_add(&catalog->changed_ids, &entry->id, sizeof entry->id);
    entry->changed = true;
}

bool gw_entry_is_in_round_model(const gw_entry *entry)
{
    return entry && !entry->from_checkpoint && !entry->spec.stored &&
           (entry->state == GW_MAKING || entry->state == GW_MADE);
}

/* ---- Finding ---- */

gw_entry *gw_catalog_find(const gw_catalog *catalog, const char *name)
{
    gw_entry key;
    key.spec.name = name;
    gw_entry *const *found = tfind(&key, &catalog->names, by_name);
    return found ? *found : NULL;
}

/* Aliases never form a ring, but a damaged stored state may have one. */
gw_entry *gw_catalog_follow(const gw_catalog *catalog, gw_entry *entry)
{
    for (size_t hops = gw_entry_count(catalog); entry && entry->target; hops--)
        entry = hops ? gw_catalog_find(catalog, entry->target) : NULL;
    return entry;
}

bool gw_entry_is_held(const gw_catalog *catalog, const gw_entry *entry)
{
    for (uint32_t rank = 0; rank < catalog->members->trainer_count; rank++)
        if (entry->uses[rank].holds || entry->uses[rank].request)
            return true;
    return false;
}

/* ---- Freeing ---- */

static bool is_in_use(const gw_catalog *catalog, const gw_entry *entry)
{
    GW_EACH_TRAINER (m, catalog->members)
        if (catalog->calls[m->index].in_use == entry->id + 1)
            return true;
    return false;
}

/*
 * Whether a save or a round that is under way may need the entry. Rounds leave stored arrays out.
 */
static bool engines_need(const gw_catalog *catalog, const gw_entry *entry)
{
    return entry->spec.stored ? catalog->saving && entry->in_snapshot
                              : catalog->saving || catalog->applying_round;
}

/* A dropped tensor keeps `has_values` for as long as the job's last checkpoint may need it. */
static void sweep(gw_catalog *catalog, gw_entry *entry)
{
    if (!entry || entry->state != GW_DROPPED || entry->has_values || engines_need(catalog, entry) ||
        is_in_use(catalog, entry))
        return;
    gw_tell_servers(catalog->members, &(gw_msg){.type = GW_MSG_DROP, .drop.tensor = entry->id});
    gw_entry_changed(catalog, entry);
    if (entry->spec.stored)
        gw_buf_add(&catalog->spare_ids, &entry->id, sizeof entry->id);
    *slot_of(catalog, entry->id) = NULL;
    free_entry(entry);
}

void gw_catalog_sweep(gw_catalog *catalog)
{
    for (size_t id = 0; id < gw_entry_count(catalog); id++)
        sweep(catalog, gw_entry_at(catalog, id));
}

void gw_catalog_discard(gw_catalog *catalog, gw_entry *entry, bool keep_for_last_save)
{
    gw_entry *holder = gw_catalog_find(catalog, entry->spec.name);
    if (holder == entry)
        tdelete(entry, &catalog->names, by_name);
    else if (holder && holder->successor == entry)
        holder->successor = NULL;
    gw_list_remove(&entry->waiting);
    gw_entry_changed(catalog, entry);
    entry->state = GW_DROPPED;
    entry->successor = NULL;
    entry->from_checkpoint = false;
    entry->has_values &= keep_for_last_save;
    catalog->keeps_dropped |= entry->has_values;
    sweep(catalog, entry);
}

void gw_catalog_review(gw_catalog *catalog, gw_entry *entry)
{
    if (entry && entry->pending && entry->state != GW_MAKING && entry->state != GW_DROPPED &&
        !gw_entry_is_held(catalog, entry) && !is_in_use(catalog, entry))
        gw_catalog_discard(catalog, entry, false);
    else
        sweep(catalog, entry);
}

/* Stops keeping the dropped tensors called `name`, or with NULL all, for the last checkpoint. */
static void release_dropped(gw_catalog *catalog, const char *name)
{
    for (size_t id = 0; catalog->keeps_dropped && id < gw_entry_count(catalog); id++) {
        gw_entry *entry = gw_entry_at(catalog, id);
        if (entry && entry->state == GW_DROPPED && (!name || !strcmp(name, entry->spec.name))) {
            entry->has_values = false;
            gw_entry_changed(catalog, entry);
            sweep(catalog, entry);
        }
    }
}

void gw_catalog_release_dropped(gw_catalog *catalog)
{
    release_dropped(catalog, NULL);
    catalog->keeps_dropped = false;
}

/* ---- Adding ---- */

/* A job may put stored arrays for ever, so they reuse the ids of earlier ones. */
static gw_status take_id(gw_catalog *catalog, const gw_spec *spec, uint32_t *id, gw_error *err)
{
    if (spec->stored && catalog->spare_ids.size) {
        catalog->spare_ids.size -= sizeof *id;
        memcpy(id, catalog->spare_ids.data + catalog->spare_ids.size, sizeof *id);
        return GW_OK;
    }
    if (gw_entry_count(catalog) == GW_MAX_TENSORS)
        return gw_fail(err, GW_ERR_LIMIT, "a job can declare at most %d tensors in its life",
                       GW_MAX_TENSORS);
    *id = (uint32_t)gw_entry_count(catalog);
    gw_buf_add(&catalog->entries, &(gw_entry *){NULL}, sizeof(gw_entry *));
    return *id < gw_entry_count(catalog) ? GW_OK : gw_catalog_out_of_memory(err);
}

gw_status gw_catalog_add_pending(gw_catalog *catalog, const gw_spec *spec, gw_entry **out,
                                 gw_error *err)
{
    uint32_t id = 0;
    if (take_id(catalog, spec, &id, err))
        return GW_ERR_LIMIT;
    gw_entry *entry = malloc(sizeof *entry);
    if (!entry)
        return gw_catalog_out_of_memory(err);
    *entry = (gw_entry){.spec = *spec,
                        .id = id,
                        .pending = true,
                        .original = spec->options,
                        .uses = calloc(catalog->members->trainer_count, sizeof(gw_tensor_use))};
    entry->spec.name = strdup(spec->name);
    if (!entry->uses || !entry->spec.name) {
        free_entry(entry);
        return gw_catalog_out_of_memory(err);
    }
    if (spec->stored)
        entry->serial = catalog->last_serial = catalog->last_serial % UINT32_MAX + 1;
    *out = *slot_of(catalog, id) = entry;
    gw_entry_changed(catalog, entry);
    return GW_OK;
}

void gw_catalog_publish(gw_catalog *catalog, gw_entry *entry)
{
    gw_entry *old = gw_catalog_find(catalog, entry->spec.name);
    if (old)
        gw_catalog_discard(catalog, old, false);
    release_dropped(catalog, entry->spec.name);
    entry->pending = false;
    gw_entry_changed(catalog, entry);
    if (!tsearch(entry, &catalog->names, by_name))
        gw_fail_job_for_memory(catalog->members);
}

gw_status gw_catalog_add_named(gw_catalog *catalog, const gw_spec *spec, gw_entry **out,
                               gw_error *err)
{
    if (gw_catalog_add_pending(catalog, spec, out, err))
        return GW_ERR_LIMIT;
    gw_catalog_publish(catalog, *out);
    return GW_OK;
}

gw_status gw_catalog_add_alias(gw_catalog *catalog, const char *name, const char *target,
                               gw_error *err)
{
    gw_spec spec = {.name = name};
    gw_entry *entry;
    char *copy = strdup(target);
    gw_spec_set_stored(&spec);
    if (copy ? gw_catalog_add_named(catalog, &spec, &entry, err) : gw_catalog_out_of_memory(err)) {
        free(copy);
        return err->status;
    }
    entry->target = copy;
    entry->state = GW_MADE;
    entry->has_values = true;
    return GW_OK;
}

/* ---- Reading a stored state ---- */

bool gw_catalog_reset_entry(gw_catalog *catalog, uint32_t id, bool present)
{
    gw_entry **slot = slot_of(catalog, id);
    if (*slot)
        free_entry(*slot);
    *slot = present ? malloc(sizeof **slot) : NULL;
    if (*slot)
        **slot = (gw_entry){.id = id,
                            .uses = calloc(catalog->members->trainer_count, sizeof(gw_tensor_use))};
    return !present || (*slot && (*slot)->uses);
}

/* Links each successor to the name's holder, and checks that calls by name refer to what exists. */
static bool index_pending(gw_catalog *catalog)
{
    for (size_t id = 0; id < gw_entry_count(catalog); id++) {
        gw_entry *entry = gw_entry_at(catalog, id);
        if (!entry || !entry->pending || entry->state == GW_DROPPED || entry->spec.stored)
            continue;
        gw_entry *holder = gw_catalog_find(catalog, entry->spec.name);
        if (!holder || !holder->spec.stored || holder->successor)
            return false;
        holder->successor = entry;
    }
    GW_EACH_TRAINER (m, catalog->members)
        if ((catalog->calls[m->index].in_use &&
             !gw_entry_at(catalog, catalog->calls[m->index].in_use - 1)) ||
            (catalog->calls[m->index].awaited &&
             !gw_entry_at(catalog, catalog->calls[m->index].awaited - 1)))
            return false;
    return true;
}

bool gw_catalog_index(gw_catalog *catalog)
{
    for (size_t id = 0; id < gw_entry_count(catalog); id++) {
        gw_entry *entry = gw_entry_at(catalog, id);
        catalog->keeps_dropped |= entry && entry->state == GW_DROPPED;
        if (entry && entry->state != GW_DROPPED && !entry->pending &&
            (gw_catalog_find(catalog, entry->spec.name) ||
             !tsearch(entry, &catalog->names, by_name)))
            return false;
    }
    return index_pending(catalog);
}

/* ---- Life ---- */

bool gw_catalog_init(gw_catalog *catalog)
{
    gw_list_init(&catalog->waiting);
    catalog->calls = calloc(catalog->members->trainer_count, sizeof *catalog->calls);
    return catalog->calls;
}

static void keep_entry(void *entry)
{
    (void)entry;
}

void gw_catalog_free(gw_catalog *catalog)
{
    tdestroy(catalog->names, keep_entry);
    for (size_t id = 0; id < gw_entry_count(catalog); id++)
        if (gw_entry_at(catalog, id))
            free_entry(gw_entry_at(catalog, id));
    gw_buf_free(&catalog->entries);
    gw_buf_free(&catalog->spare_ids);
    gw_buf_free(&catalog->changed_ids);
    free(catalog->calls);
    free(catalog->restore.path);
}
