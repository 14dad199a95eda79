/*
 * Calls by name: putting, reading and removing stored arrays, and aliases. A trainer makes one at a
 * time, and none waits for another trainer.
 *
 * A put fills a new entry, which takes over the name only when it is whole. An array of one chunk
 * changes atomically anyway, so trainers get a lease to overwrite it without asking again. The
 * engines are told to end that lease before anything else takes the name.
 */
#include "server/coordinator/catalog.h"

#include "common/proto/placement.h"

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

static void refuse(gw_member *trainer, gw_status status, const char *text)
{
    gw_arrays_release(trainer);
    gw_member_tell(
        trainer, &(gw_msg){.type = GW_MSG_FOUND, .declaration = {.status = status, .text = text}});
}

static gw_entry *entry_in_use(const gw_member *trainer)
{
    return gw_entry_at(trainer->coordinator, (uint64_t)trainer->entry_in_use - 1);
}

void gw_arrays_release(gw_member *trainer)
{
    gw_entry *entry = entry_in_use(trainer);
    trainer->entry_in_use = trainer->entry_awaited = 0;
    gw_catalog_review(trainer->coordinator, entry);
}

/* Lets the trainer fill or read the entry, as soon as the engines have it. */
static void grant(gw_member *trainer, const gw_entry *entry)
{
    trainer->entry_in_use = entry->id + 1;
    if (entry->state == GW_MAKING)
        trainer->entry_awaited = entry->id + 1;
    else
        answer(trainer, GW_ARRAY_TRANSFER, entry);
}

void gw_arrays_made(gw_coordinator *c, uint32_t id, gw_status status, const char *text)
{
    for (gw_member *m = c->trainers; m < c->servers; m++) {
        if (m->entry_awaited != id + 1)
            continue;
        m->entry_awaited = 0;
        if (m->entry_in_use != id + 1)
            answer(m, GW_ARRAY_ASK_AGAIN, NULL);
        else if (status)
            refuse(m, status, text);
        else
            grant(m, entry_in_use(m));
    }
}

/* A declaration that the engines refused leaves an entry with nothing in it. */
static bool exists(const gw_entry *entry)
{
    return entry && (entry->state != GW_UNMADE || entry->in_model);
}

static void claim(gw_coordinator *c, gw_entry *entry)
{
    if (!entry->claimed)
        gw_entry_changed(c, entry);
    entry->claimed = true;
}

static void end_lease(gw_coordinator *c, gw_entry *entry)
{
    if (!entry->leased)
        return;
    entry->leased = false;
    gw_catalog_amend(c, entry);
}

/* ---- Reading ---- */

static gw_status look_up(const gw_coordinator *c, const char *name, gw_entry **entry, gw_error *err)
{
    *entry = gw_catalog_follow(c, gw_catalog_find(c, name));
    if (!exists(*entry))
        return gw_fail(err, GW_ERR_NO_VALUES, "the job has nothing called '%s'", name);
    if ((*entry)->spec.sparse)
        return gw_fail(err, GW_ERR_INVALID, "'%s' is a table; declare it, and read its rows", name);
    return GW_OK;
}

static gw_status describe(gw_member *trainer, const char *name, gw_error *err)
{
    gw_entry *entry;
    if (look_up(trainer->coordinator, name, &entry, err))
        return err->status;
    answer(trainer, GW_ARRAY_DONE, entry);
    return GW_OK;
}

static gw_status get(gw_member *trainer, const char *name, gw_error *err)
{
    gw_coordinator *c = trainer->coordinator;
    gw_entry *entry;
    if (look_up(c, name, &entry, err))
        return err->status;
    if (entry->state == GW_UNMADE) { /* it is in the model, and so far only there */
        gw_spec_set_stored(&entry->spec);
        gw_catalog_make(c, entry);
    }
    if (!entry->committed)
        return gw_fail(err, GW_ERR_NO_VALUES, "'%s' has no values yet; call gw_init() first", name);
    if (gw_catalog_find(c, name)->heir) /* whose first values these are */
        end_lease(c, entry);
    claim(c, entry);
    grant(trainer, entry);
    return GW_OK;
}

/* ---- Changing what a name stands for ---- */

/* Under rounds the model outlasts the sites that declared it. */
static gw_status check_undeclared(const gw_coordinator *c, const gw_entry *entry, gw_error *err)
{
    bool trained = entry && !entry->spec.stored && !entry->inherited && entry->state != GW_UNMADE;
    if (entry && (entry->heir || gw_entry_is_held(c, entry) || (trained && c->round.model_fixed)))
        return gw_fail(err, GW_ERR_INVALID,
                       "'%s' is a declared tensor; every rank must drop it before its name is "
                       "stored, removed or made an alias",
                       entry->spec.name);
    return GW_OK;
}

/* Whether the entry must first hear from the engines. The trainer is then told to ask again. */
static bool defers(gw_member *trainer, gw_entry *entry)
{
    if (!entry)
        return false;
    end_lease(trainer->coordinator, entry);
    trainer->entry_awaited = entry->state == GW_MAKING ? entry->id + 1 : 0;
    return trainer->entry_awaited;
}

static gw_status put(gw_member *trainer, const gw_spec *spec, gw_error *err)
{
    gw_coordinator *c = trainer->coordinator;
    gw_entry *entry = gw_catalog_find(c, spec->name);
    if (check_undeclared(c, entry, err))
        return err->status;
    if (entry && entry->leased && entry->spec.dtype == spec->dtype &&
        gw_spec_converts(&entry->spec, spec)) {
        answer(trainer, GW_ARRAY_OVERWRITE, entry);
        return GW_OK;
    }
    if (gw_catalog_add(c, spec, &entry, err))
        return err->status;
    entry->leased = true;
    gw_catalog_make(c, entry);
    grant(trainer, entry);
    return GW_OK;
}

static gw_status commit(gw_member *trainer, gw_entry *entry, gw_error *err)
{
    gw_coordinator *c = trainer->coordinator;
    gw_entry *old = gw_catalog_find(c, entry->spec.name);
    if (check_undeclared(c, old, err))
        return err->status;
    if (defers(trainer, old))
        return GW_OK;
    if (gw_layout_of(&entry->spec, gw_chunk_elements(c->settings)).chunks > 1)
        entry->leased = false;
    entry->committed = true;
    entry->unrestored = !old || old->unrestored;
    gw_catalog_publish(c, entry);
    gw_arrays_release(trainer);
    answer(trainer, GW_ARRAY_DONE, entry);
    return GW_OK;
}

static gw_status remove_name(gw_member *trainer, const char *name, gw_error *err)
{
    gw_coordinator *c = trainer->coordinator;
    gw_entry *entry = gw_catalog_find(c, name);
    if (check_undeclared(c, entry, err))
        return err->status;
    if (defers(trainer, entry))
        return GW_OK;
    if (entry)
        gw_catalog_discard(c, entry, false);
    answer(trainer, GW_ARRAY_DONE, NULL);
    return GW_OK;
}

/* ---- Aliases ---- */

static bool leads_to(const gw_coordinator *c, const gw_entry *from, const gw_entry *to)
{
    for (size_t hops = gw_entry_count(c); hops && from && from != to && from->target; hops--)
        from = gw_catalog_find(c, from->target);
    return to && from == to;
}

/* Whether the engines would find its present values in the file that the job restores. */
static bool is_as_restored(const gw_entry *entry)
{
    return entry && !entry->spec.sparse &&
           (entry->inherited ||
            (entry->in_model && (entry->spec.stored || entry->state == GW_UNMADE)));
}

/* A file may have a tied weight under any of its names. */
static gw_status restore_under(gw_coordinator *c, gw_entry *entry, const char *target,
                               gw_error *err)
{
    if (check_undeclared(c, gw_catalog_find(c, target), err))
        return err->status;
    if (entry->inherited && c->restore_judged)
        return gw_fail(err, GW_ERR_INVALID,
                       "%s has '%s' and not '%s', and the job has trained since it read that; tie "
                       "the two before the end of the first iteration",
                       c->restore_path, entry->spec.name, target);
    if (gw_catalog_restore_as(c, &entry, target, err))
        return err->status;
    if (entry->inherited)
        gw_catalog_make(c, entry);
    return GW_OK;
}

static gw_status tie(gw_coordinator *c, const char *name, const char *target, gw_error *err)
{
    gw_entry *entry = gw_catalog_find(c, name), *first = gw_catalog_find(c, target);
    gw_entry *values = gw_catalog_follow(c, first);
    if (values && values->spec.sparse)
        return gw_fail(err, GW_ERR_INVALID, "'%s' is a table, which cannot have an alias", target);
    if (is_as_restored(entry) && (!exists(values) || values == entry)) {
        if (restore_under(c, entry, target, err))
            return err->status;
        values = gw_catalog_find(c, target);
    } else if (leads_to(c, first, entry)) {
        return gw_fail(err, GW_ERR_INVALID, "'%s' cannot be an alias of '%s', which stands for it",
                       name, target);
    }
    if (values)
        claim(c, values);
    return gw_catalog_add_alias(c, name, target, err);
}

static gw_status alias(gw_member *trainer, const char *name, const char *target, gw_error *err)
{
    gw_coordinator *c = trainer->coordinator;
    gw_entry *entry = gw_catalog_find(c, name);
    if (gw_name_check(target, err) || check_undeclared(c, entry, err))
        return err->status;
    if (strcmp(name, target) == 0)
        return gw_fail(err, GW_ERR_INVALID, "'%s' cannot be an alias of itself", name);
    if (defers(trainer, entry))
        return GW_OK;
    if (tie(c, name, target, err))
        return err->status;
    gw_entry *values = gw_catalog_find(c, target);
    if (!values || !values->inherited || !defers(trainer, values))
        answer(trainer, GW_ARRAY_DONE, NULL);
    return GW_OK;
}

/* ---- Messages ---- */

static gw_status serve(gw_member *trainer, const gw_declaration *request, gw_error *err)
{
    gw_spec spec = request->spec;
    gw_spec_set_stored(&spec);
    if (gw_spec_check(&spec, err))
        return err->status;
    switch (request->kind) {
    case GW_ARRAY_DESCRIBE:
        return describe(trainer, spec.name, err);
    case GW_ARRAY_GET:
        return get(trainer, spec.name, err);
    case GW_ARRAY_PUT:
        return put(trainer, &spec, err);
    case GW_ARRAY_ALIAS:
        return alias(trainer, spec.name, request->text, err);
    default:
        return remove_name(trainer, spec.name, err);
    }
}

bool gw_on_by_name(gw_member *trainer, const gw_declaration *request)
{
    gw_entry *entry = entry_in_use(trainer);
    bool continues = request->kind == GW_ARRAY_COMMIT || request->kind == GW_ARRAY_RELEASE;
    gw_error err;
    if (request->kind > GW_ARRAY_RELEASE || trainer->entry_awaited ||
        continues != (entry != NULL) || (request->kind == GW_ARRAY_COMMIT && !entry->pending))
        return false;
    if (request->kind == GW_ARRAY_RELEASE)
        gw_arrays_release(trainer);
    else if (continues ? commit(trainer, entry, &err) : serve(trainer, request, &err))
        refuse(trainer, err.status, err.text);
    return true;
}
