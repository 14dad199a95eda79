/* The job's tensors: declaring them, having the engines make them, and dropping them. */
#include "server/coordinator/catalog.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

#include "common/config/options.h"
#include "common/config/rules.h"
#include "server/coordinator/rounds.h"

#define out_of_memory(err) gw_fail(err, GW_ERR_LIMIT, "the coordinator ran out of memory")

static int by_name(const void *a, const void *b)
{
    return strcmp(((const gw_entry *)a)->spec.name, ((const gw_entry *)b)->spec.name);
}

gw_entry *gw_catalog_find(const gw_coordinator *c, const char *name)
{
    gw_entry key;
    key.spec.name = name;
    gw_entry *const *found = tfind(&key, &c->names, by_name);
    return found ? *found : NULL;
}

/* Aliases never form a ring, but a damaged state may have one. */
gw_entry *gw_catalog_follow(const gw_coordinator *c, gw_entry *entry)
{
    for (size_t hops = gw_entry_count(c); entry && entry->target; hops--)
        entry = hops ? gw_catalog_find(c, entry->target) : NULL;
    return entry;
}

bool gw_entry_is_held(const gw_coordinator *c, const gw_entry *entry)
{
    for (uint32_t rank = 0; rank < c->trainer_count; rank++)
        if (entry->stakes[rank].holds || entry->stakes[rank].request)
            return true;
    return false;
}

static gw_entry **slot_of(const gw_coordinator *c, uint32_t id)
{
    return (gw_entry **)(void *)c->entries.data + id;
}

static void free_entry(gw_entry *entry)
{
    gw_list_remove(&entry->waiting);
    free((char *)entry->spec.name);
    free(entry->stakes);
    free(entry->trouble_text);
    free(entry->target);
    free(entry->restored_as);
    free(entry);
}

/* Puts may go on for ever, so they use the ids of earlier stored arrays again. */
static gw_status take_id(gw_coordinator *c, const gw_spec *spec, uint32_t *id, gw_error *err)
{
    if (spec->stored && c->spare_ids.size) {
        c->spare_ids.size -= sizeof *id;
        memcpy(id, c->spare_ids.data + c->spare_ids.size, sizeof *id);
        return GW_OK;
    }
    if (gw_entry_count(c) == GW_MAX_TENSORS)
        return gw_fail(err, GW_ERR_LIMIT, "a job can declare at most %d tensors in its life",
                       GW_MAX_TENSORS);
    *id = (uint32_t)gw_entry_count(c);
    gw_buf_add(&c->entries, &(gw_entry *){NULL}, sizeof(gw_entry *));
    return *id < gw_entry_count(c) ? GW_OK : out_of_memory(err);
}

gw_status gw_catalog_add(gw_coordinator *c, const gw_spec *spec, gw_entry **out, gw_error *err)
{
    uint32_t id = 0;
    if (take_id(c, spec, &id, err))
        return GW_ERR_LIMIT;
    gw_entry *entry = malloc(sizeof *entry);
    if (!entry)
        return out_of_memory(err);
    *entry = (gw_entry){.spec = *spec,
                        .id = id,
                        .pending = true,
                        .original = spec->options,
                        .stakes = calloc(c->trainer_count, sizeof(gw_stake))};
    entry->spec.name = strdup(spec->name);
    if (!entry->stakes || !entry->spec.name) {
        free_entry(entry);
        return out_of_memory(err);
    }
    if (spec->stored)
        entry->serial = c->last_serial = c->last_serial % UINT32_MAX + 1;
    *out = *slot_of(c, id) = entry;
    gw_entry_changed(c, entry);
    return GW_OK;
}

static void let_go(gw_coordinator *c, const char *name);

void gw_catalog_publish(gw_coordinator *c, gw_entry *entry)
{
    gw_entry *old = gw_catalog_find(c, entry->spec.name);
    if (old)
        gw_catalog_discard(c, old, false);
    let_go(c, entry->spec.name);
    entry->pending = false;
    gw_entry_changed(c, entry);
    if (!tsearch(entry, &c->names, by_name))
        gw_job_out_of_memory(c);
}

static gw_status add(gw_coordinator *c, const gw_spec *spec, gw_entry **out, gw_error *err)
{
    if (gw_catalog_add(c, spec, out, err))
        return GW_ERR_LIMIT;
    gw_catalog_publish(c, *out);
    return GW_OK;
}

/* The engines know nothing of an alias. */
gw_status gw_catalog_add_alias(gw_coordinator *c, const char *name, const char *target,
                               gw_error *err)
{
    gw_spec spec = {.name = name};
    gw_entry *entry;
    char *copy = strdup(target);
    gw_spec_set_stored(&spec);
    if (copy ? add(c, &spec, &entry, err) : out_of_memory(err)) {
        free(copy);
        return err->status;
    }
    entry->target = copy;
    entry->state = GW_MADE;
    entry->committed = true;
    return GW_OK;
}

static gw_msg about(const gw_coordinator *c, const gw_entry *entry, gw_msg msg)
{
    msg.declaration.tensor = entry->id;
    msg.declaration.spec = entry->spec;
    msg.declaration.id = entry->serial;
    msg.declaration.lease = entry->leased ? entry->serial : 0;
    msg.declaration.restored_as = entry->restored_as;
    msg.declaration.saving = *c->settings->checkpoint_dir;
    return msg;
}

static void ask_engines(gw_coordinator *c, gw_entry *entry, gw_msg msg)
{
    gw_entry_changed(c, entry);
    entry->state = GW_MAKING;
    entry->unanswered = gw_view_engines_present(&c->view);
    entry->trouble = GW_OK;
    entry->since = gw_now(c);
    gw_list_add(&c->waiting, &entry->waiting);
    msg = about(c, entry, msg);
    gw_tell_servers(c, &msg);
}

void gw_catalog_amend(gw_coordinator *c, gw_entry *entry)
{
    ask_engines(c, entry, (gw_msg){.type = GW_MSG_AMEND});
}

void gw_catalog_ask_again(gw_coordinator *c)
{
    GW_LIST_EACH (entry, &c->waiting, gw_entry, waiting) {
        if (entry->state != GW_MAKING)
            continue;
        gw_entry_changed(c, entry);
        gw_msg amend = about(c, entry, (gw_msg){.type = GW_MSG_AMEND});
        entry->unanswered = gw_view_engines_present(&c->view);
        gw_tell_servers(c, &amend);
    }
}

/* It has no partition yet, and its answers are of an epoch that is about to end. */
void gw_catalog_introduce(gw_member *server)
{
    const gw_coordinator *c = server->coordinator;
    for (size_t id = 0; id < gw_entry_count(c); id++) {
        const gw_entry *entry = gw_entry_at(c, id);
        if (!entry || entry->state == GW_UNMADE || entry->target)
            continue;
        gw_msg create = about(
            c, entry, (gw_msg){.type = GW_MSG_CREATE, .declaration.hyper = entry->original.hyper});
        gw_member_tell(server, &create);
    }
}

/* A checkpoint's tensor goes on from its saved step and hyperparameters. */
void gw_catalog_make(gw_coordinator *c, gw_entry *entry)
{
    bool stored = entry->inherited || entry->in_model;
    if (!entry->inherited)
        entry->original = entry->spec.options;
    entry->committed = stored || entry->spec.sparse; /* a table needs no first values */
    gw_msg create = {.type = GW_MSG_CREATE,
                     .declaration = {.step = entry->inherited ? entry->snapshot.step : 0,
                                     .hyper = entry->inherited ? entry->snapshot.hyper
                                                               : entry->spec.options.hyper,
                                     .text = stored ? c->restore_path : ""}};
    ask_engines(c, entry, create);
}

/* ---- Restoring ---- */

/*
 * A checkpoint's tensors are all made at the start. A model's wait to be declared, for their rule.
 */
gw_status gw_catalog_inherit(gw_coordinator *c, const gw_manifest *manifest, gw_error *err)
{
    c->restore_path = strdup(c->config.restore_path);
    if (!c->restore_path)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    for (const gw_ckpt_tensor *t = manifest->tensors;
         t < manifest->tensors + manifest->tensor_count; t++) {
        gw_entry *entry;
        if (add(c, &t->spec, &entry, err))
            return err->status;
        entry->in_model = c->config.restore_is_model;
        entry->inherited = !entry->in_model;
        entry->original = t->spec.options;
        entry->step = entry->first_step = entry->saved_step = t->step;
        entry->snapshot = (gw_snapshot_entry){.step = t->step, .hyper = t->hyper};
    }
    for (size_t i = 0; i < manifest->alias_count; i++)
        if (gw_catalog_add_alias(c, manifest->aliases[i].name, manifest->aliases[i].target, err))
            return err->status;
    for (size_t i = 0; i < manifest->attached_count; i++) {
        const gw_ckpt_attached *state = &manifest->attached[i];
        if (state->rank < c->trainer_count)
            gw_coordinator_attach(c, state->rank, (gw_bytes){state->data, state->bytes});
    }
    c->saver.step = c->round.open = manifest->step;
    c->saver.parent = manifest->id;
    if (c->config.restore_is_model)
        gw_log(c->config.log, GW_LOG_INFO, "taking first values from %s", c->restore_path);
    else
        gw_log(c->config.log, GW_LOG_INFO, "restoring step %" PRIu64 " from %s", manifest->step,
               c->restore_path);
    return GW_OK;
}

void gw_catalog_restore(gw_coordinator *c)
{
    gw_saver_arm(c, c->saver.step);
    gw_tell_servers(c, &(gw_msg){.type = GW_MSG_THAW, .save.step = c->saver.gate});
    for (size_t id = 0; id < gw_entry_count(c); id++) {
        gw_entry *entry = gw_entry_at(c, id);
        if (entry->inherited) {
            c->restoring++;
            gw_catalog_make(c, entry);
        }
    }
}

/* Engines convert and place a tensor as they read it, so another type or name needs a new entry. */
gw_status gw_catalog_restore_as(gw_coordinator *c, gw_entry **entry, const char *name,
                                gw_error *err)
{
    gw_entry saved = **entry;
    char *in_file = strdup(saved.restored_as ? saved.restored_as : saved.spec.name);
    saved.spec.name = name;
    gw_catalog_discard(c, *entry, false);
    if (in_file ? add(c, &saved.spec, entry, err) : out_of_memory(err)) {
        free(in_file);
        gw_coordinator_fail(c, GW_ERR_LIMIT, "cannot restore '%s': %s", name, err->text);
        return GW_ERR_LIMIT;
    }
    (*entry)->restored_as = in_file;
    (*entry)->inherited = saved.inherited;
    (*entry)->in_model = saved.in_model;
    (*entry)->original = saved.original;
    (*entry)->step = (*entry)->first_step = (*entry)->saved_step = saved.first_step;
    (*entry)->snapshot =
        (gw_snapshot_entry){.step = saved.first_step, .hyper = saved.snapshot.hyper};
    return GW_OK;
}

/* ---- Declaring ---- */

static void answer(gw_member *trainer, uint64_t request, gw_entry *entry, gw_status status,
                   const char *text)
{
    gw_msg msg = {.type = GW_MSG_DECLARED,
                  .declaration = {.id = request, .status = status, .text = text}};
    gw_replace_text(&trainer->refusal, status ? text : NULL);
    if (entry && !status) {
        GW_ASSERT(entry->state == GW_MADE && !entry->stakes[trainer->index].holds);
        entry->stakes[trainer->index].holds = true;
        msg.declaration.tensor = entry->id;
        msg.declaration.step = entry->step;
        msg.declaration.spec.options.sparse.seed = entry->spec.options.sparse.seed;
        msg.declaration.hyper = entry->original.hyper;
        msg.declaration.first_step = entry->first_step;
        msg.declaration.adopts = entry->pending;
    }
    gw_member_tell(trainer, &msg);
}

/*
 * After a restore the hyperparameters may change, but not what the servers store. The float type
 * may until the job has trained, since from then on the checkpoint may be pruned.
 */
static bool agrees(const gw_coordinator *c, const gw_entry *entry, const gw_spec *spec)
{
    if (entry->state == GW_UNMADE)
        return !entry->in_model || gw_spec_converts(&entry->spec, spec);
    if (entry->spec.dtype != spec->dtype && (!entry->inherited || c->restore_judged))
        return false;
    gw_row_set differing = gw_options_diff(&entry->spec.options, &spec->options);
    if (entry->inherited)
        differing &= ~gw_options_tunable() & ~gw_options_procedural();
    return gw_spec_converts(&entry->spec, spec) && !differing &&
           gw_state_alike(&entry->spec.options, &spec->options);
}

static gw_status disagree(const gw_member *trainer, const gw_entry *entry, const gw_spec *spec,
                          gw_error *err)
{
    const gw_coordinator *c = trainer->coordinator;
    char mine[GW_OPTIONS_TEXT], theirs[GW_OPTIONS_TEXT];
    gw_spec_describe(spec, mine, sizeof mine);
    bool in_model = entry->state == GW_UNMADE || (entry->in_model && entry->spec.stored);
    (in_model ? gw_spec_describe_layout : gw_spec_describe)(&entry->spec, theirs, sizeof theirs);
    if (in_model || entry->inherited)
        return gw_fail(
            err, GW_ERR_MISMATCH,
            "rank %u declared '%s' as %s, but %s has it as %s; declare it as it was saved",
            trainer->index, spec->name, mine, c->restore_path, theirs);
    if (entry->spec.stored || strcmp(entry->spec.name, spec->name) != 0)
        return gw_fail(err, GW_ERR_MISMATCH,
                       "rank %u declared '%s' as %s, but the job has it as %s; declare it with "
                       "that shape, or remove the name first",
                       trainer->index, spec->name, mine, theirs);
    return gw_fail(err, GW_ERR_MISMATCH,
                   "rank %u declared '%s' as %s, but rank %u declared it as %s; every rank must "
                   "declare it alike",
                   trainer->index, spec->name, mine, entry->declarer, theirs);
}

static gw_status add_declared(gw_coordinator *c, const gw_spec *spec, gw_entry **out, gw_error *err)
{
    gw_catalog_let_go(c);
    if (add(c, spec, out, err))
        return GW_ERR_LIMIT;
    (*out)->unrestored = c->restore_path && !c->restore_judged;
    return GW_OK;
}

/*
 * Replaces `*entry`, if it is a stored array or an alias, with the tensor that is to take over the
 * name. That happens once a trainer has read the values, and supplied them as the tensor's first.
 */
static gw_status find_heir(gw_member *trainer, const gw_spec *spec, gw_entry **entry, gw_error *err)
{
    gw_coordinator *c = trainer->coordinator;
    gw_entry *holder = *entry;
    if (holder && holder->heir)
        *entry = holder->heir;
    if (!holder || holder->heir || !holder->spec.stored || holder->state == GW_UNMADE)
        return GW_OK;
    const gw_entry *values = gw_catalog_follow(c, holder);
    if (!values || (!values->committed && !values->in_model))
        return add_declared(c, spec, entry, err);
    if (!gw_spec_converts(&values->spec, spec))
        return disagree(trainer, values, spec, err);
    gw_catalog_let_go(c);
    if (gw_catalog_add(c, spec, entry, err))
        return err->status;
    holder->heir = *entry;
    (*entry)->unrestored = values->unrestored && c->restore_path && !c->restore_judged;
    return GW_OK;
}

/* A trainer has a copy of a dense tensor, but only the servers have a table's rows. */
static void warn_of_unkept_rows(gw_coordinator *c, const gw_spec *spec)
{
    if (!spec->sparse || *c->settings->checkpoint_dir || c->warned_of_tables)
        return;
    c->warned_of_tables = true;
    gw_log(c->config.log, GW_LOG_WARNING,
           "the job has no checkpoint_dir, so nothing will keep the rows of '%s' when it ends, "
           "unless a trainer saves a checkpoint",
           spec->name);
}

/* A table that exists, perhaps from a checkpoint, keeps its seed unless another one is named. */
static void keep_seed(const gw_entry *entry, gw_spec *spec)
{
    if (entry && entry->state != GW_UNMADE && spec->sparse &&
        spec->options.sparse.seed == gw_default_seed(spec->name))
        spec->options.sparse.seed = entry->spec.options.sparse.seed;
}

static gw_status declare(gw_member *trainer, gw_spec *spec, gw_entry **out, gw_error *err)
{
    gw_coordinator *c = trainer->coordinator;
    if (gw_spec_check(spec, err))
        return err->status;
    gw_entry *entry = gw_catalog_find(c, spec->name);
    keep_seed(entry, spec);
    if (gw_rounds_admit_tensor(c, spec, entry && entry->heir ? entry->heir : entry, err) ||
        find_heir(trainer, spec, &entry, err))
        return err->status;
    if (!entry && add_declared(c, spec, &entry, err))
        return err->status;
    const gw_stake *stake = &entry->stakes[trainer->index];
    if (stake->holds || stake->request)
        return gw_fail(err, GW_ERR_INVALID,
                       "this trainer has already declared '%s'; use that handle, or gw_drop() it",
                       spec->name);
    if (entry->inherited && entry->state == GW_MAKING)
        return gw_fail(err, GW_ERR_BUSY,
                       "'%s' is still being restored from its other name; make the alias on every "
                       "rank before declaring it",
                       spec->name);
    if (!agrees(c, entry, spec))
        return disagree(trainer, entry, spec, err);
    if (entry->inherited && entry->spec.dtype != spec->dtype &&
        gw_catalog_restore_as(c, &entry, spec->name, err))
        return GW_ERR_LIMIT;
    if (entry->state == GW_UNMADE || entry->inherited) {
        const char *name = entry->spec.name;
        entry->spec = *spec;
        entry->spec.name = name;
        entry->declarer = trainer->index;
        if (entry->state == GW_UNMADE)
            gw_catalog_make(c, entry);
        else
            gw_catalog_amend(c, entry);
        entry->inherited = false;
    }
    warn_of_unkept_rows(c, spec);
    gw_entry_changed(c, entry);
    *out = entry;
    return GW_OK;
}

bool gw_on_declare(gw_member *trainer, const gw_declaration *request)
{
    gw_entry *entry = NULL;
    gw_error err;
    if (!request->id || request->spec.stored)
        return false;
    gw_spec spec = request->spec;
    if (declare(trainer, &spec, &entry, &err) || !entry) {
        gw_log(trainer->coordinator->config.log, GW_LOG_WARNING, "%s", err.text);
        answer(trainer, request->id, NULL, err.status, err.text);
    } else if (entry->state == GW_MAKING) {
        entry->stakes[trainer->index].request = request->id;
    } else {
        answer(trainer, request->id, entry, GW_OK, "");
    }
    return true;
}

static void made(gw_coordinator *c, gw_entry *entry)
{
    const char *text = entry->trouble_text ? entry->trouble_text : "a server ran out of memory";
    gw_list_remove(&entry->waiting);
    entry->state = entry->trouble ? GW_UNMADE : GW_MADE;
    entry->in_snapshot &= !entry->trouble; /* a table is in a save from its declaration on */
    c->restoring -= entry->inherited && c->restoring;
    if (entry->trouble && gw_entry_is_restored(entry) && !entry->in_model)
        gw_coordinator_fail(c, entry->trouble, "%s", text);
    else if (entry->trouble)
        gw_tell_servers(c, &(gw_msg){.type = GW_MSG_DROP, .first.tensor = entry->id});
    for (uint32_t rank = 0; rank < c->trainer_count; rank++) {
        if (entry->stakes[rank].request)
            answer(&c->trainers[rank], entry->stakes[rank].request, entry, entry->trouble,
                   entry->trouble ? text : "");
        entry->stakes[rank].request = 0;
    }
    uint32_t id = entry->id;
    gw_error outcome;
    gw_error_set(&outcome, entry->trouble, "%s", text);
    gw_arrays_made(c, id, outcome.status, outcome.text); /* which may free the entry */
    gw_catalog_review(c, gw_entry_at(c, id));
}

bool gw_on_created(gw_member *server, const gw_outcome *created)
{
    gw_coordinator *c = server->coordinator;
    gw_entry *entry = gw_entry_at(c, (uint32_t)created->id);
    bool counts = created->id >> 32 == (uint32_t)c->view.epoch;
    if (!entry || entry->state != GW_MAKING)
        return !counts;
    gw_entry_changed(c, entry);
    if (created->status && !entry->trouble) {
        gw_error err;
        gw_error_set(&err, (gw_status)created->status, "%s cannot %s '%s': %s",
                     gw_member_name(server).text, gw_entry_is_restored(entry) ? "restore" : "hold",
                     entry->spec.name, created->text);
        entry->trouble = err.status;
        gw_replace_text(&entry->trouble_text, err.text);
    }
    if (counts && !--entry->unanswered)
        made(c, entry);
    return true;
}

/* ---- Dropping ---- */

static bool is_in_use(const gw_coordinator *c, const gw_entry *entry)
{
    for (const gw_member *m = c->trainers; m < c->servers; m++)
        if (m->entry_in_use == entry->id + 1)
            return true;
    return false;
}

/* A save or a round that is under way may need it. Engines leave stored arrays out of rounds. */
static bool engines_need(const gw_coordinator *c, const gw_entry *entry)
{
    bool saving = c->saver.phase != GW_SAVE_IDLE;
    return entry->spec.stored ? saving && entry->in_snapshot : saving || c->round.unapplied;
}

/* A dropped tensor stays `committed` for as long as the job's last checkpoint may need it. */
static void sweep(gw_coordinator *c, gw_entry *entry)
{
    if (!entry || entry->state != GW_DROPPED || entry->committed || engines_need(c, entry) ||
        is_in_use(c, entry))
        return;
    gw_tell_servers(c, &(gw_msg){.type = GW_MSG_DROP, .first.tensor = entry->id});
    gw_entry_changed(c, entry);
    if (entry->spec.stored)
        gw_buf_add(&c->spare_ids, &entry->id, sizeof entry->id);
    *slot_of(c, entry->id) = NULL;
    free_entry(entry);
}

void gw_catalog_sweep(gw_coordinator *c)
{
    for (size_t id = 0; id < gw_entry_count(c); id++)
        sweep(c, gw_entry_at(c, id));
}

void gw_catalog_review(gw_coordinator *c, gw_entry *entry)
{
    if (entry && entry->pending && entry->state != GW_MAKING && entry->state != GW_DROPPED &&
        !gw_entry_is_held(c, entry) && !is_in_use(c, entry))
        gw_catalog_discard(c, entry, false);
    else
        sweep(c, entry);
}

/* Of the dropped tensors called `name`, or with NULL of all. */
static void let_go(gw_coordinator *c, const char *name)
{
    for (size_t id = 0; c->keeps_dropped && id < gw_entry_count(c); id++) {
        gw_entry *entry = gw_entry_at(c, id);
        if (entry && entry->state == GW_DROPPED && (!name || !strcmp(name, entry->spec.name))) {
            entry->committed = false;
            gw_entry_changed(c, entry);
            sweep(c, entry);
        }
    }
}

void gw_catalog_let_go(gw_coordinator *c)
{
    let_go(c, NULL);
    c->keeps_dropped = false;
}

void gw_catalog_discard(gw_coordinator *c, gw_entry *entry, bool keep_for_last_save)
{
    gw_entry *holder = gw_catalog_find(c, entry->spec.name);
    if (holder == entry)
        tdelete(entry, &c->names, by_name);
    else if (holder && holder->heir == entry)
        holder->heir = NULL;
    gw_list_remove(&entry->waiting);
    gw_entry_changed(c, entry);
    entry->state = GW_DROPPED;
    entry->heir = NULL;
    entry->inherited = false;
    entry->committed &= keep_for_last_save;
    c->keeps_dropped |= entry->committed;
    sweep(c, entry);
}

bool gw_on_drop(gw_member *trainer, uint32_t tensor)
{
    gw_coordinator *c = trainer->coordinator;
    gw_entry *entry = gw_entry_at(c, tensor);
    if (!entry || !entry->stakes[trainer->index].holds)
        return false;
    entry->stakes[trainer->index] = (gw_stake){0};
    gw_entry_changed(c, entry);
    if (!gw_entry_is_held(c, entry) && !c->round.model_fixed)
        gw_catalog_discard(c, entry, *c->settings->checkpoint_dir);
    return true;
}

void gw_catalog_forget_rank(gw_coordinator *c, uint32_t rank)
{
    gw_arrays_release(&c->trainers[rank]);
    for (size_t id = 0; id < gw_entry_count(c); id++) {
        gw_entry *entry = gw_entry_at(c, id);
        if (!entry)
            continue;
        entry->stakes[rank] = (gw_stake){0};
        gw_entry_changed(c, entry);
        entry->supplying &= entry->root != rank;
        gw_catalog_review(c, entry);
    }
}

bool gw_catalog_reset_entry(gw_coordinator *c, uint32_t id, bool present)
{
    gw_entry **slot = slot_of(c, id);
    if (*slot)
        free_entry(*slot);
    *slot = present ? malloc(sizeof **slot) : NULL;
    if (*slot)
        **slot = (gw_entry){.id = id, .stakes = calloc(c->trainer_count, sizeof(gw_stake))};
    return !present || (*slot && (*slot)->stakes);
}

/* Finds the heirs, and checks that trainers use and await only what exists. */
static bool index_pending(gw_coordinator *c)
{
    for (size_t id = 0; id < gw_entry_count(c); id++) {
        gw_entry *entry = gw_entry_at(c, id);
        if (!entry || !entry->pending || entry->state == GW_DROPPED || entry->spec.stored)
            continue;
        gw_entry *holder = gw_catalog_find(c, entry->spec.name);
        if (!holder || !holder->spec.stored || holder->heir)
            return false;
        holder->heir = entry;
    }
    for (const gw_member *m = c->trainers; m < c->servers; m++)
        if ((m->entry_in_use && !gw_entry_at(c, m->entry_in_use - 1)) ||
            (m->entry_awaited && !gw_entry_at(c, m->entry_awaited - 1)))
            return false;
    return true;
}

bool gw_catalog_index(gw_coordinator *c)
{
    for (size_t id = 0; id < gw_entry_count(c); id++) {
        gw_entry *entry = gw_entry_at(c, id);
        c->keeps_dropped |= entry && entry->state == GW_DROPPED;
        if (entry && entry->state != GW_DROPPED && !entry->pending &&
            (gw_catalog_find(c, entry->spec.name) || !tsearch(entry, &c->names, by_name)))
            return false;
    }
    return index_pending(c);
}

static void keep(void *entry)
{
    (void)entry;
}

void gw_catalog_free(gw_coordinator *c)
{
    tdestroy(c->names, keep);
    for (size_t id = 0; id < gw_entry_count(c); id++)
        if (gw_entry_at(c, id))
            free_entry(gw_entry_at(c, id));
    gw_buf_free(&c->entries);
    gw_buf_free(&c->spare_ids);
    free(c->restore_path);
}
