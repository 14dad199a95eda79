#include "server/coordinator/tensors/declarations.h"

#include <string.h>

#include "common/base/assert.h"
#include "common/config/options.h"
#include "common/config/rules.h"
#include "common/proto/rounds.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/members/outcome.h"
#include "server/coordinator/tensors/arrays.h"
#include "server/coordinator/tensors/creation.h"
#include "server/coordinator/tensors/restore.h"

/* ---- Whether a declaration is allowed ---- */

/* `entry` is NULL for a new name. */
static gw_status check_for_rounds(const gw_catalog *catalog, const gw_spec *spec,
                                  const gw_entry *entry, gw_error *err)
{
    if (gw_rounds_check_spec(catalog->job->settings, spec, err))
        return gw_fail(err, GW_ERR_INVALID, "cannot declare '%s': %s", spec->name, err->text);
    if (catalog->model_fixed && !gw_entry_is_in_round_model(entry))
        return gw_fail(err, GW_ERR_MISMATCH,
                       "cannot declare '%s': it was not in the model when the first site pushed; "
                       "under mode=rounds, every site declares the same tensors before it pushes",
                       spec->name);
    return GW_OK;
}

/*
 * After a restore the hyperparameters may change, but not what the servers store. The float type
 * may change until the job has trained, since from then on the checkpoint may be pruned.
 */
static bool agrees(const gw_catalog *catalog, const gw_entry *entry, const gw_spec *spec)
{
    if (entry->state == GW_UNMADE)
        return !entry->from_model || gw_spec_converts(&entry->spec, spec);
    if (entry->spec.dtype != spec->dtype && (!entry->from_checkpoint || catalog->restore.checked))
        return false;
    gw_row_set differing = gw_options_diff(&entry->spec.options, &spec->options);
    if (entry->from_checkpoint)
        differing &= ~gw_options_tunable() & ~gw_options_procedural();
    return gw_spec_converts(&entry->spec, spec) && !differing &&
           gw_state_alike(&entry->spec.options, &spec->options);
}

static gw_status explain_mismatch(const gw_catalog *catalog, const gw_member *trainer,
                                  const gw_entry *entry, const gw_spec *spec, gw_error *err)
{
    char mine[GW_OPTIONS_TEXT], theirs[GW_OPTIONS_TEXT];
    gw_spec_describe(spec, mine, sizeof mine);
    bool in_model = entry->state == GW_UNMADE || (entry->from_model && entry->spec.stored);
    (in_model ? gw_spec_describe_layout : gw_spec_describe)(&entry->spec, theirs, sizeof theirs);
    if (in_model || entry->from_checkpoint)
        return gw_fail(
            err, GW_ERR_MISMATCH,
            "rank %u declared '%s' as %s, but %s has it as %s; declare it as it was saved",
            trainer->index, spec->name, mine, catalog->restore.path, theirs);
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

/* ---- Declaring ---- */

static void answer(gw_member *trainer, uint64_t request, gw_entry *entry, gw_status status,
                   const char *text)
{
    gw_msg msg = {.type = GW_MSG_DECLARED,
                  .declaration = {.id = request, .status = status, .text = text}};
    gw_replace_text(&trainer->declare_error, status ? text : NULL);
    if (entry && !status) {
        GW_ASSERT(entry->state == GW_MADE && !entry->uses[trainer->index].holds);
        entry->uses[trainer->index].holds = true;
        msg.declaration.tensor = entry->id;
        msg.declaration.step = entry->step;
        msg.declaration.spec.options.sparse.seed = entry->spec.options.sparse.seed;
        msg.declaration.hyper = entry->original.hyper;
        msg.declaration.first_step = entry->first_step;
        msg.declaration.adopts = entry->pending;
    }
    gw_member_tell(trainer, &msg);
}

static gw_status add_declared(gw_catalog *catalog, const gw_spec *spec, gw_entry **out,
                              gw_error *err)
{
    gw_catalog_release_dropped(catalog);
    if (gw_catalog_add_named(catalog, spec, out, err))
        return GW_ERR_LIMIT;
    (*out)->unrestored = catalog->restore.path && !catalog->restore.checked;
    return GW_OK;
}

/*
 * If `*entry` is a stored array or an alias, replaces it with the tensor that is to take over its
 * name. That happens once a trainer has read the array, and supplied it as the initial values.
 */
static gw_status find_successor(gw_catalog *catalog, gw_member *trainer, const gw_spec *spec,
                                gw_entry **entry, gw_error *err)
{
    gw_entry *holder = *entry;
    if (holder && holder->successor)
        *entry = holder->successor;
    if (!holder || holder->successor || !holder->spec.stored || holder->state == GW_UNMADE)
        return GW_OK;
    const gw_entry *values = gw_catalog_follow(catalog, holder);
    if (!values || (!values->has_values && !values->from_model))
        return add_declared(catalog, spec, entry, err);
    if (!gw_spec_converts(&values->spec, spec))
        return explain_mismatch(catalog, trainer, values, spec, err);
    gw_catalog_release_dropped(catalog);
    if (gw_catalog_add_pending(catalog, spec, entry, err))
        return err->status;
    holder->successor = *entry;
    (*entry)->unrestored = values->unrestored && catalog->restore.path && !catalog->restore.checked;
    return GW_OK;
}

/* A trainer has a copy of a dense tensor, but only the servers have a table's rows. */
static void warn_of_unkept_rows(gw_catalog *catalog, const gw_spec *spec)
{
    if (!spec->sparse || *catalog->job->settings->job.checkpoint_dir || catalog->warned_of_tables)
        return;
    catalog->warned_of_tables = true;
    gw_log(catalog->job->log, GW_LOG_WARNING,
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

static gw_status declare(gw_catalog *catalog, gw_member *trainer, gw_spec *spec, gw_entry **out,
                         gw_error *err)
{
    if (gw_spec_check(spec, err))
        return err->status;
    gw_entry *entry = gw_catalog_find(catalog, spec->name);
    keep_seed(entry, spec);
    if (check_for_rounds(catalog, spec, entry && entry->successor ? entry->successor : entry,
                         err) ||
        find_successor(catalog, trainer, spec, &entry, err))
        return err->status;
    if (!entry && add_declared(catalog, spec, &entry, err))
        return err->status;
    const gw_tensor_use *use = &entry->uses[trainer->index];
    if (use->holds || use->request)
        return gw_fail(err, GW_ERR_INVALID,
                       "this trainer has already declared '%s'; use that handle, or gw_drop() it",
                       spec->name);
    if (entry->from_checkpoint && entry->state == GW_MAKING)
        return gw_fail(err, GW_ERR_BUSY,
                       "'%s' is still being restored from its other name; make the alias on every "
                       "rank before declaring it",
                       spec->name);
    if (!agrees(catalog, entry, spec))
        return explain_mismatch(catalog, trainer, entry, spec, err);
    if (entry->from_checkpoint && entry->spec.dtype != spec->dtype &&
        gw_restore_as(catalog, &entry, spec->name, err))
        return GW_ERR_LIMIT;
    if (entry->state == GW_UNMADE || entry->from_checkpoint) {
        const char *name = entry->spec.name;
        entry->spec = *spec;
        entry->spec.name = name;
        entry->declarer = trainer->index;
        if (entry->state == GW_UNMADE)
            gw_catalog_make(catalog, entry);
        else
            gw_catalog_amend(catalog, entry);
        entry->from_checkpoint = false;
    }
    warn_of_unkept_rows(catalog, spec);
    gw_entry_changed(catalog, entry);
    *out = entry;
    return GW_OK;
}

bool gw_on_declare(gw_catalog *catalog, gw_member *trainer, const gw_declaration *request)
{
    gw_entry *entry = NULL;
    gw_error err;
    if (!request->id || request->spec.stored)
        return false;
    gw_spec spec = request->spec;
    if (declare(catalog, trainer, &spec, &entry, &err) || !entry) {
        gw_log(catalog->job->log, GW_LOG_WARNING, "%s", err.text);
        answer(trainer, request->id, NULL, err.status, err.text);
    } else if (entry->state == GW_MAKING) {
        entry->uses[trainer->index].request = request->id;
    } else {
        answer(trainer, request->id, entry, GW_OK, "");
    }
    return true;
}

/* ---- The engines' answers ---- */

static void finish_making(gw_catalog *catalog, gw_entry *entry)
{
    const char *text = entry->create_error ? entry->create_error : "a server ran out of memory";
    gw_list_remove(&entry->waiting);
    entry->state = entry->create_status ? GW_UNMADE : GW_MADE;
    entry->in_snapshot &= !entry->create_status; /* a table is in a save from its declaration on */
    catalog->restore.loading -= entry->from_checkpoint && catalog->restore.loading;
    if (entry->create_status && gw_entry_is_restored(entry) && !entry->from_model)
        gw_fail_job(catalog->members, entry->create_status, "%s", text);
    else if (entry->create_status)
        gw_tell_servers(catalog->members, &(gw_msg){.type = GW_MSG_DROP, .drop.tensor = entry->id});
    for (uint32_t rank = 0; rank < catalog->members->trainer_count; rank++) {
        if (entry->uses[rank].request)
            answer(&catalog->members->trainers[rank], entry->uses[rank].request, entry,
                   entry->create_status, entry->create_status ? text : "");
        entry->uses[rank].request = 0;
    }
    uint32_t id = entry->id;
    gw_error outcome;
    gw_error_set(&outcome, entry->create_status, "%s", text);
    gw_arrays_made(catalog, id, outcome.status, outcome.text); /* which may free the entry */
    gw_catalog_review(catalog, gw_entry_at(catalog, id));
}

bool gw_on_created(gw_catalog *catalog, gw_member *server, const gw_outcome *created)
{
    gw_entry *entry = gw_entry_at(catalog, (uint32_t)created->id);
    bool counts = created->id >> 32 == (uint32_t)catalog->job->view.epoch;
    if (!entry || entry->state != GW_MAKING)
        return !counts;
    gw_entry_changed(catalog, entry);
    if (created->status && !entry->create_status) {
        gw_error err;
        gw_error_set(&err, (gw_status)created->status, "%s cannot %s '%s': %s",
                     gw_member_name(server).text, gw_entry_is_restored(entry) ? "restore" : "hold",
                     entry->spec.name, created->text);
        entry->create_status = err.status;
        gw_replace_text(&entry->create_error, err.text);
    }
    if (counts && !--entry->unanswered)
        finish_making(catalog, entry);
    return true;
}

/* ---- Dropping ---- */

bool gw_on_drop(gw_catalog *catalog, gw_member *trainer, uint32_t tensor)
{
    gw_entry *entry = gw_entry_at(catalog, tensor);
    if (!entry || !entry->uses[trainer->index].holds)
        return false;
    entry->uses[trainer->index] = (gw_tensor_use){0};
    gw_entry_changed(catalog, entry);
    if (!gw_entry_is_held(catalog, entry) && !catalog->model_fixed)
        gw_catalog_discard(catalog, entry, *catalog->job->settings->job.checkpoint_dir);
    return true;
}

void gw_declarations_forget_rank(gw_catalog *catalog, uint32_t rank)
{
    gw_arrays_release(catalog, &catalog->members->trainers[rank]);
    for (size_t id = 0; id < gw_entry_count(catalog); id++) {
        gw_entry *entry = gw_entry_at(catalog, id);
        if (!entry)
            continue;
        entry->uses[rank] = (gw_tensor_use){0};
        gw_entry_changed(catalog, entry);
        entry->supplying &= entry->root != rank;
        gw_catalog_review(catalog, entry);
    }
}
