/* The job's tensors: declaring them, having the engines make them, and dropping them. */
#include "server/membership/state.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

#include "common/options.h"
#include "server/membership/rounds.h"

static int by_name(const void *a, const void *b)
{
    return strcmp(((const gw_entry *)a)->spec.name, ((const gw_entry *)b)->spec.name);
}

static gw_entry *find(const gw_coordinator *c, const char *name)
{
    gw_entry key;
    key.spec.name = name;
    gw_entry *const *found = tfind(&key, &c->names, by_name);
    return found ? *found : NULL;
}

static void free_entry(gw_entry *entry)
{
    gw_list_remove(&entry->waiting);
    free((char *)entry->spec.name);
    free(entry->stakes);
    free(entry->trouble_text);
    free(entry);
}

static gw_status add(gw_coordinator *c, const gw_spec *spec, gw_entry **out, gw_error *err)
{
    if (gw_entry_count(c) == GW_MAX_TENSORS)
        return gw_fail(err, GW_ERR_LIMIT, "a job can declare at most %d tensors in its life",
                       GW_MAX_TENSORS);
    gw_entry *entry = malloc(sizeof *entry);
    if (!entry)
        return gw_fail(err, GW_ERR_LIMIT, "the coordinator ran out of memory");
    *entry = (gw_entry){.spec = *spec,
                        .id = (uint32_t)gw_entry_count(c),
                        .stakes = calloc(c->trainer_count, sizeof(gw_stake))};
    entry->spec.name = strdup(spec->name);
    if (!entry->stakes || !entry->spec.name || !gw_buf_reserve(&c->entries, sizeof(gw_entry *)) ||
        !tsearch(entry, &c->names, by_name)) {
        free_entry(entry);
        return gw_fail(err, GW_ERR_LIMIT, "the coordinator ran out of memory");
    }
    gw_buf_add(&c->entries, &entry, sizeof(gw_entry *));
    gw_entry_changed(c, entry);
    *out = entry;
    return GW_OK;
}

static gw_msg about(const gw_coordinator *c, const gw_entry *entry, gw_msg msg)
{
    msg.declaration.tensor = entry->id;
    msg.declaration.spec = entry->spec;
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
        if (!entry || entry->state == GW_UNMADE)
            continue;
        gw_msg create = about(
            c, entry, (gw_msg){.type = GW_MSG_CREATE, .declaration.hyper = entry->original.hyper});
        gw_member_tell(server, &create);
    }
}

/* A checkpoint's tensor goes on from its saved step and hyperparameters. */
static void make(gw_coordinator *c, gw_entry *entry)
{
    bool stored = entry->inherited || entry->in_model;
    if (!entry->inherited)
        entry->original = entry->spec.options;
    entry->committed = stored || entry->spec.sparse; /* a table needs no first values */
    gw_msg create = {
        .type = GW_MSG_CREATE,
        .declaration = {.step = entry->inherited ? entry->cut.step : 0,
                        .hyper = entry->inherited ? entry->cut.hyper : entry->spec.options.hyper,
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
        if (t->spec.dtype == GW_I64 && c->config.restore_is_model && !gw_in_rounds(c))
            continue;
        if (add(c, &t->spec, &entry, err))
            return err->status;
        entry->in_model = c->config.restore_is_model;
        entry->inherited = !entry->in_model;
        entry->original = t->spec.options;
        entry->step = entry->first_step = entry->saved_step = t->step;
        entry->cut = (gw_cut_entry){.step = t->step, .hyper = t->hyper};
    }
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
            make(c, entry);
        }
    }
}

static void discard(gw_coordinator *c, gw_entry *entry, bool keep_for_last_save);

/*
 * Engines convert a tensor as they read it. So one that is declared with another float type than it
 * was saved with is dropped, and a new entry is left to be made from the checkpoint.
 */
static gw_status restore_again(gw_coordinator *c, gw_entry **entry, const char *name, gw_error *err)
{
    gw_entry saved = **entry;
    saved.spec.name = name;
    discard(c, *entry, false);
    if (add(c, &saved.spec, entry, err)) {
        gw_coordinator_fail(c, GW_ERR_LIMIT, "cannot restore '%s': %s", name, err->text);
        return GW_ERR_LIMIT;
    }
    (*entry)->inherited = true;
    (*entry)->original = saved.original;
    (*entry)->step = (*entry)->first_step = (*entry)->saved_step = saved.first_step;
    (*entry)->cut = (gw_cut_entry){.step = saved.first_step, .hyper = saved.cut.hyper};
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
           !gw_plane_name(&entry->spec, GW_PLANE_STATE0) == !gw_plane_name(spec, GW_PLANE_STATE0);
}

static gw_status disagree(const gw_member *trainer, const gw_entry *entry, const gw_spec *spec,
                          gw_error *err)
{
    const gw_coordinator *c = trainer->coordinator;
    char mine[GW_OPTIONS_TEXT], theirs[GW_OPTIONS_TEXT];
    gw_spec_describe(spec, mine, sizeof mine);
    gw_spec_describe(&entry->spec, theirs, sizeof theirs);
    if (entry->state == GW_UNMADE) /* a model has no settings */
        theirs[strcspn(theirs, "]") + 1] = '\0';
    if (entry->state == GW_UNMADE || entry->inherited)
        return gw_fail(
            err, GW_ERR_MISMATCH,
            "rank %u declared '%s' as %s, but %s has it as %s; declare it as it was saved",
            trainer->index, spec->name, mine, c->restore_path, theirs);
    return gw_fail(err, GW_ERR_MISMATCH,
                   "rank %u declared '%s' as %s, but rank %u declared it as %s; every rank must "
                   "declare it alike",
                   trainer->index, spec->name, mine, entry->declarer, theirs);
}

static gw_status add_declared(gw_coordinator *c, const gw_spec *spec, gw_entry **out, gw_error *err)
{
    gw_catalog_let_go(c);
    if (add(c, spec, out, err))
        return err->status;
    (*out)->unrestored = c->restore_path && !c->restore_judged;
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
    gw_entry *entry = find(c, spec->name);
    keep_seed(entry, spec);
    if (gw_rounds_admit_tensor(c, spec, entry, err))
        return err->status;
    if (!entry && add_declared(c, spec, &entry, err))
        return err->status;
    const gw_stake *stake = &entry->stakes[trainer->index];
    if (stake->holds || stake->request)
        return gw_fail(err, GW_ERR_INVALID,
                       "this trainer has already declared '%s'; use that handle, or gw_drop() it",
                       spec->name);
    if (!agrees(c, entry, spec))
        return disagree(trainer, entry, spec, err);
    if (entry->inherited && entry->spec.dtype != spec->dtype &&
        restore_again(c, &entry, spec->name, err))
        return GW_ERR_LIMIT;
    if (entry->state == GW_UNMADE || entry->inherited) {
        const char *name = entry->spec.name;
        entry->spec = *spec;
        entry->spec.name = name;
        entry->declarer = trainer->index;
        if (entry->state == GW_UNMADE)
            make(c, entry);
        else
            ask_engines(c, entry, (gw_msg){.type = GW_MSG_AMEND});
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
    if (!request->id)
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
    entry->in_cut &= !entry->trouble; /* a table is in a save from its declaration on */
    GW_ASSERT(c->restoring >= entry->inherited);
    c->restoring -= entry->inherited;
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

/* A dropped tensor stays `committed` for as long as the job's last checkpoint may need it. */
static void sweep(gw_coordinator *c, gw_entry *entry)
{
    if (!entry || entry->state != GW_DROPPED || entry->committed || c->saver.phase != GW_SAVE_IDLE)
        return;
    gw_tell_servers(c, &(gw_msg){.type = GW_MSG_DROP, .first.tensor = entry->id});
    gw_entry_changed(c, entry);
    ((gw_entry **)(void *)c->entries.data)[entry->id] = NULL;
    free_entry(entry);
}

/* A tensor that is dropped during a checkpoint stays until that ends. */
void gw_catalog_sweep(gw_coordinator *c)
{
    for (size_t id = 0; id < gw_entry_count(c); id++)
        sweep(c, gw_entry_at(c, id));
}

void gw_catalog_let_go(gw_coordinator *c)
{
    if (!c->keeps_dropped)
        return;
    c->keeps_dropped = false;
    for (size_t id = 0; id < gw_entry_count(c); id++) {
        gw_entry *entry = gw_entry_at(c, id);
        if (entry && entry->state == GW_DROPPED) {
            entry->committed = false;
            gw_entry_changed(c, entry);
            sweep(c, entry);
        }
    }
}

static void discard(gw_coordinator *c, gw_entry *entry, bool keep_for_last_save)
{
    tdelete(entry, &c->names, by_name);
    gw_list_remove(&entry->waiting);
    gw_entry_changed(c, entry);
    entry->state = GW_DROPPED;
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
    for (uint32_t rank = 0; rank < c->trainer_count; rank++)
        if (entry->stakes[rank].holds || c->round.model_fixed)
            return true;
    discard(c, entry, *c->settings->checkpoint_dir);
    return true;
}

void gw_catalog_forget_rank(gw_coordinator *c, uint32_t rank)
{
    for (size_t id = 0; id < gw_entry_count(c); id++) {
        gw_entry *entry = gw_entry_at(c, id);
        if (!entry)
            continue;
        entry->stakes[rank] = (gw_stake){0};
        gw_entry_changed(c, entry);
        entry->supplying &= entry->supplier != rank;
    }
}

bool gw_catalog_reset_entry(gw_coordinator *c, uint32_t id, bool present)
{
    gw_entry **slot = (gw_entry **)(void *)c->entries.data + id;
    if (*slot)
        free_entry(*slot);
    *slot = present ? malloc(sizeof **slot) : NULL;
    if (*slot)
        **slot = (gw_entry){.id = id, .stakes = calloc(c->trainer_count, sizeof(gw_stake))};
    return !present || (*slot && (*slot)->stakes);
}

bool gw_catalog_index(gw_coordinator *c)
{
    for (size_t id = 0; id < gw_entry_count(c); id++) {
        gw_entry *entry = gw_entry_at(c, id);
        c->keeps_dropped |= entry && entry->state == GW_DROPPED;
        if (entry && entry->state != GW_DROPPED &&
            (find(c, entry->spec.name) || !tsearch(entry, &c->names, by_name)))
            return false;
    }
    return true;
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
    free(c->restore_path);
}
