#include "server/coordinator/tensors/arrays.h"

#include <string.h>

#include "common/proto/placement.h"
#include "server/coordinator/tensors/creation.h"
#include "server/coordinator/tensors/restore.h"

static void answer(gw_member *trainer, gw_array_answer kind, const gw_entry *entry)
{
    gw_msg msg = {.type = GW_MSG_FOUND, .declaration.kind = kind};
    if (entry) {
        msg.declaration.tensor = entry->id;
        msg.declaration.lease = entry->leased ? entry->serial : 0;
        msg.declaration.spec = entry->spec;
    }
    gw_member_tell(trainer, &msg);
}

static gw_entry *entry_in_use(const gw_catalog *catalog, const gw_member *trainer)
{
    return gw_entry_at(catalog, (uint64_t)catalog->calls[trainer->index].in_use - 1);
}

void gw_arrays_release(gw_catalog *catalog, gw_member *trainer)
{
    gw_entry *entry = entry_in_use(catalog, trainer);
    catalog->calls[trainer->index].in_use = catalog->calls[trainer->index].awaited = 0;
    gw_catalog_review(catalog, entry);
}

static void refuse(gw_catalog *catalog, gw_member *trainer, gw_status status, const char *text)
{
    gw_arrays_release(catalog, trainer);
    gw_member_tell(
        trainer, &(gw_msg){.type = GW_MSG_FOUND, .declaration = {.status = status, .text = text}});
}

/* Lets the trainer fill or read the entry, as soon as the engines have it. */
static void grant(gw_catalog *catalog, gw_member *trainer, const gw_entry *entry)
{
    catalog->calls[trainer->index].in_use = entry->id + 1;
    if (entry->state == GW_MAKING)
        catalog->calls[trainer->index].awaited = entry->id + 1;
    else
        answer(trainer, GW_ARRAY_TRANSFER, entry);
}

void gw_arrays_made(gw_catalog *catalog, uint32_t id, gw_status status, const char *text)
{
    GW_EACH_TRAINER (m, catalog->members) {
        if (catalog->calls[m->index].awaited != id + 1)
            continue;
        catalog->calls[m->index].awaited = 0;
        if (catalog->calls[m->index].in_use != id + 1)
            answer(m, GW_ARRAY_ASK_AGAIN, NULL);
        else if (status)
            refuse(catalog, m, status, text);
        else
            grant(catalog, m, entry_in_use(catalog, m));
    }
}

/* A declaration that the engines refused leaves an entry with nothing in it. */
static bool exists(const gw_entry *entry)
{
    return entry && (entry->state != GW_UNMADE || entry->from_model);
}

static void note_read(gw_catalog *catalog, gw_entry *entry)
{
    if (!entry->read_by_name)
        gw_entry_changed(catalog, entry);
    entry->read_by_name = true;
}

static void end_lease(gw_catalog *catalog, gw_entry *entry)
{
    if (!entry->leased)
        return;
    entry->leased = false;
    gw_catalog_amend(catalog, entry);
}

/* ---- Reading ---- */

static gw_status look_up(const gw_catalog *catalog, const char *name, gw_entry **entry,
                         gw_error *err)
{
    *entry = gw_catalog_follow(catalog, gw_catalog_find(catalog, name));
    if (!exists(*entry))
        return gw_fail(err, GW_ERR_NO_VALUES, "the job has nothing called '%s'", name);
    if ((*entry)->spec.sparse)
        return gw_fail(err, GW_ERR_INVALID, "'%s' is a table; declare it, and read its rows", name);
    return GW_OK;
}

static gw_status describe(gw_catalog *catalog, gw_member *trainer, const char *name, gw_error *err)
{
    gw_entry *entry;
    if (look_up(catalog, name, &entry, err))
        return err->status;
    answer(trainer, GW_ARRAY_DONE, entry);
    return GW_OK;
}

static gw_status get(gw_catalog *catalog, gw_member *trainer, const char *name, gw_error *err)
{
    gw_entry *entry;
    if (look_up(catalog, name, &entry, err))
        return err->status;
    if (entry->state == GW_UNMADE) { /* so far it is only in the model file */
        gw_spec_set_stored(&entry->spec);
        gw_catalog_make(catalog, entry);
    }
    if (!entry->has_values)
        return gw_fail(err, GW_ERR_NO_VALUES, "'%s' has no values yet; call gw_init() first", name);
    if (gw_catalog_find(catalog, name)->successor) /* which takes these as its initial values */
        end_lease(catalog, entry);
    note_read(catalog, entry);
    grant(catalog, trainer, entry);
    return GW_OK;
}

/* ---- Changing what a name stands for ---- */

/* Under mode=rounds, a tensor of the model stays declared after its sites have gone. */
static gw_status check_undeclared(const gw_catalog *catalog, const gw_entry *entry, gw_error *err)
{
    bool trained =
        entry && !entry->spec.stored && !entry->from_checkpoint && entry->state != GW_UNMADE;
    if (entry &&
        (entry->successor || gw_entry_is_held(catalog, entry) || (trained && catalog->model_fixed)))
        return gw_fail(err, GW_ERR_INVALID,
                       "'%s' is a declared tensor; every rank must drop it before its name is "
                       "stored, removed or made an alias",
                       entry->spec.name);
    return GW_OK;
}

/*
 * Whether the call must wait for the engines' answer about `entry`. The trainer is then told to ask
 * again.
 */
static bool defers(gw_catalog *catalog, gw_member *trainer, gw_entry *entry)
{
    if (!entry)
        return false;
    end_lease(catalog, entry);
    catalog->calls[trainer->index].awaited = entry->state == GW_MAKING ? entry->id + 1 : 0;
    return catalog->calls[trainer->index].awaited;
}

static bool has_optimizer_state(const gw_spec *spec)
{
    for (gw_plane plane = GW_PLANE_STATE0; plane < GW_PLANE_COUNT; plane++)
        if (gw_plane_name(spec, plane))
            return true;
    return false;
}

/*
 * Whether a put only gives `entry` new values. A tensor that was restored and is yet to be declared
 * has optimizer state, which replacing it would lose.
 */
static bool is_written_in_place(const gw_catalog *catalog, const gw_entry *entry,
                                const gw_spec *spec)
{
    if (!entry || !entry->from_checkpoint || entry->spec.stored || entry->spec.sparse ||
        gw_spec_is_bookkeeping(&entry->spec) || gw_in_rounds(catalog->job))
        return false;
    bool may_convert = gw_dtype_is_float(spec->dtype) &&
                       (!catalog->restore.checked || has_optimizer_state(&entry->spec));
    return gw_spec_converts(&entry->spec, spec) &&
           (entry->spec.dtype == spec->dtype || may_convert);
}

/* The trainer gets no lease, so it locks the tensor and writes it as it would a declared one. */
static gw_status put_in_place(gw_catalog *catalog, gw_member *trainer, gw_entry *entry,
                              const gw_spec *spec, gw_error *err)
{
    if (entry->spec.dtype != spec->dtype) {
        if (catalog->restore.checked) /* the checkpoint may be pruned, so it is not read again */
            return gw_fail(err, GW_ERR_MISMATCH,
                           "'%s' would lose the optimizer state that was restored for it; change "
                           "its type before the end of the first iteration",
                           spec->name);
        if (gw_restore_as(catalog, &entry, spec->name, err))
            return err->status;
        entry->spec.dtype = spec->dtype;
        gw_catalog_make(catalog, entry);
    }
    note_read(catalog, entry);
    grant(catalog, trainer, entry);
    return GW_OK;
}

static gw_status put(gw_catalog *catalog, gw_member *trainer, const gw_spec *spec, gw_error *err)
{
    gw_entry *entry = gw_catalog_find(catalog, spec->name);
    if (check_undeclared(catalog, entry, err))
        return err->status;
    if (is_written_in_place(catalog, entry, spec))
        return put_in_place(catalog, trainer, entry, spec, err);
    if (entry && entry->leased && entry->spec.dtype == spec->dtype &&
        gw_spec_converts(&entry->spec, spec)) {
        answer(trainer, GW_ARRAY_OVERWRITE, entry);
        return GW_OK;
    }
    if (gw_catalog_add_pending(catalog, spec, &entry, err))
        return err->status;
    entry->leased = true;
    gw_catalog_make(catalog, entry);
    grant(catalog, trainer, entry);
    return GW_OK;
}

static gw_status commit(gw_catalog *catalog, gw_member *trainer, gw_entry *entry, gw_error *err)
{
    if (!entry->spec.stored) { /* it was written in place */
        gw_arrays_release(catalog, trainer);
        answer(trainer, GW_ARRAY_DONE, NULL);
        return GW_OK;
    }
    gw_entry *old = gw_catalog_find(catalog, entry->spec.name);
    if (check_undeclared(catalog, old, err))
        return err->status;
    if (defers(catalog, trainer, old))
        return GW_OK;
    if (gw_layout_of(&entry->spec, gw_chunk_elements(catalog->job->settings)).chunks > 1)
        entry->leased = false;
    entry->has_values = true;
    entry->unrestored = !old || old->unrestored;
    gw_catalog_publish(catalog, entry);
    gw_arrays_release(catalog, trainer);
    answer(trainer, GW_ARRAY_DONE, entry);
    return GW_OK;
}

static gw_status remove_name(gw_catalog *catalog, gw_member *trainer, const char *name,
                             gw_error *err)
{
    gw_entry *entry = gw_catalog_find(catalog, name);
    if (check_undeclared(catalog, entry, err))
        return err->status;
    if (defers(catalog, trainer, entry))
        return GW_OK;
    if (entry)
        gw_catalog_discard(catalog, entry, false);
    answer(trainer, GW_ARRAY_DONE, NULL);
    return GW_OK;
}

/* ---- Aliases ---- */

static bool leads_to(const gw_catalog *catalog, const gw_entry *from, const gw_entry *to)
{
    for (size_t hops = gw_entry_count(catalog); hops && from && from != to && from->target; hops--)
        from = gw_catalog_find(catalog, from->target);
    return to && from == to;
}

/* Whether the entry's present values are those in the file that the job restores. */
static bool is_as_restored(const gw_entry *entry)
{
    return entry && !entry->spec.sparse &&
           (entry->from_checkpoint ||
            (entry->from_model && (entry->spec.stored || entry->state == GW_UNMADE)));
}

/* Restores `entry` as `target`, since a file may have a tied weight under any of its names. */
static gw_status restore_under(gw_catalog *catalog, gw_entry *entry, const char *target,
                               gw_error *err)
{
    if (check_undeclared(catalog, gw_catalog_find(catalog, target), err))
        return err->status;
    if (entry->from_checkpoint && catalog->restore.checked)
        return gw_fail(err, GW_ERR_INVALID,
                       "%s has '%s' and not '%s', and the job has trained since it read that; tie "
                       "the two before the end of the first iteration",
                       catalog->restore.path, entry->spec.name, target);
    if (gw_restore_as(catalog, &entry, target, err))
        return err->status;
    if (entry->from_checkpoint)
        gw_catalog_make(catalog, entry);
    return GW_OK;
}

static gw_status tie(gw_catalog *catalog, const char *name, const char *target, gw_error *err)
{
    gw_entry *entry = gw_catalog_find(catalog, name), *first = gw_catalog_find(catalog, target);
    gw_entry *values = gw_catalog_follow(catalog, first);
    if (values && values->spec.sparse)
        return gw_fail(err, GW_ERR_INVALID, "'%s' is a table, which cannot have an alias", target);
    if (is_as_restored(entry) && (!exists(values) || values == entry)) {
        if (restore_under(catalog, entry, target, err))
            return err->status;
        values = gw_catalog_find(catalog, target);
    } else if (leads_to(catalog, first, entry)) {
        return gw_fail(err, GW_ERR_INVALID, "'%s' cannot be an alias of '%s', which stands for it",
                       name, target);
    }
    if (values)
        note_read(catalog, values);
    return gw_catalog_add_alias(catalog, name, target, err);
}

static gw_status alias(gw_catalog *catalog, gw_member *trainer, const char *name,
                       const char *target, gw_error *err)
{
    gw_entry *entry = gw_catalog_find(catalog, name);
    if (gw_name_check(target, err) || check_undeclared(catalog, entry, err))
        return err->status;
    if (strcmp(name, target) == 0)
        return gw_fail(err, GW_ERR_INVALID, "'%s' cannot be an alias of itself", name);
    if (defers(catalog, trainer, entry))
        return GW_OK;
    if (tie(catalog, name, target, err))
        return err->status;
    gw_entry *values = gw_catalog_find(catalog, target);
    if (!values || !values->from_checkpoint || !defers(catalog, trainer, values))
        answer(trainer, GW_ARRAY_DONE, NULL);
    return GW_OK;
}

/* ---- Messages ---- */

static gw_status serve(gw_catalog *catalog, gw_member *trainer, const gw_declaration *request,
                       gw_error *err)
{
    gw_spec spec = request->spec;
    gw_spec_set_stored(&spec);
    if (gw_spec_check(&spec, err))
        return err->status;
    switch (request->kind) {
    case GW_ARRAY_DESCRIBE:
        return describe(catalog, trainer, spec.name, err);
    case GW_ARRAY_GET:
        return get(catalog, trainer, spec.name, err);
    case GW_ARRAY_PUT:
        return put(catalog, trainer, &spec, err);
    case GW_ARRAY_ALIAS:
        return alias(catalog, trainer, spec.name, request->text, err);
    default:
        return remove_name(catalog, trainer, spec.name, err);
    }
}

bool gw_on_by_name(gw_catalog *catalog, gw_member *trainer, const gw_declaration *request)
{
    gw_entry *entry = entry_in_use(catalog, trainer);
    bool continues = request->kind == GW_ARRAY_COMMIT || request->kind == GW_ARRAY_RELEASE;
    gw_error err;
    if (request->kind > GW_ARRAY_RELEASE || catalog->calls[trainer->index].awaited ||
        continues != (entry != NULL) ||
        (request->kind == GW_ARRAY_COMMIT && entry->spec.stored && !entry->pending))
        return false;
    if (request->kind == GW_ARRAY_RELEASE)
        gw_arrays_release(catalog, trainer);
    else if (continues ? commit(catalog, trainer, entry, &err)
                       : serve(catalog, trainer, request, &err))
        refuse(catalog, trainer, err.status, err.text);
    return true;
}
