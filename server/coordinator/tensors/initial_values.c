#include "server/coordinator/tensors/initial_values.h"

#include "common/base/assert.h"
#include "server/coordinator/job/job.h"

static void tell_verdict(gw_member *trainer, const gw_entry *entry, gw_initial_verdict verdict)
{
    gw_member_tell(
        trainer,
        &(gw_msg){.type = GW_MSG_VERDICT,
                  .initial = {.tensor = entry->id, .verdict = verdict, .attempt = entry->attempt}});
}

/* Tells every rank that has asked whether the tensor now has values. */
static void conclude(gw_catalog *catalog, gw_entry *entry)
{
    for (uint32_t rank = 0; rank < catalog->members->trainer_count; rank++) {
        if (entry->uses[rank].asked)
            tell_verdict(&catalog->members->trainers[rank], entry,
                         entry->has_values ? GW_VERDICT_READY : GW_VERDICT_NONE);
        entry->uses[rank].asked = false;
    }
    gw_list_remove(&entry->waiting);
    gw_entry_changed(catalog, entry);
}

static bool anyone_wants(const gw_catalog *catalog, const gw_entry *entry, gw_initial_want want)
{
    for (const gw_tensor_use *use = entry->uses;
         use < entry->uses + catalog->members->trainer_count; use++)
        if (use->asked && use->want == want)
            return true;
    return false;
}

static bool any_has_quorum(const gw_catalog *catalog)
{
    for (size_t id = 0; id < gw_entry_count(catalog); id++)
        if (gw_entry_at(catalog, id) && gw_entry_at(catalog, id)->spec.options.quorum)
            return true;
    return false;
}

/*
 * The root is the lowest active rank, leaving out those that went straight to a push or a pull.
 *
 * A rank that has not asked yet is waited for, unless that could deadlock or is needless. A
 * replacement may be blocked on the askers in another tensor, so it is a last resort. Under async,
 * or once any tensor has a quorum, any rank may be so blocked, and a mean's first push waits for
 * none. Nor does a tensor that takes over a stored array, since every rank offers the same values.
 */
uint32_t gw_initial_values_root(const gw_catalog *catalog, const gw_entry *entry)
{
    if (entry->supplying)
        return entry->root;
    const gw_options *options = &entry->spec.options;
    bool starts = options->rule == GW_RULE_AVERAGE && anyone_wants(catalog, entry, GW_WANT_TO_PUSH);
    bool awaits_replacements = !starts && !anyone_wants(catalog, entry, GW_WANT_TO_OFFER);
    bool awaits_initial_members =
        !starts || (options->mode == GW_MODE_SYNC && !any_has_quorum(catalog));
    for (uint32_t rank = 0; rank < catalog->members->trainer_count; rank++) {
        const gw_member *m = &catalog->members->trainers[rank];
        const gw_tensor_use *use = &entry->uses[rank];
        bool awaited =
            !entry->pending && (m->initial ? awaits_initial_members : awaits_replacements);
        if (gw_trainer_is_active(m) && (use->asked ? use->want == GW_WANT_TO_OFFER : awaited))
            return rank;
    }
    return UINT32_MAX;
}

static void elect(gw_catalog *catalog, gw_entry *entry)
{
    bool anyone_asked = false, anyone_pushes = false;
    for (const gw_tensor_use *use = entry->uses;
         use < entry->uses + catalog->members->trainer_count; use++) {
        anyone_asked |= use->asked;
        anyone_pushes |= use->asked && use->want == GW_WANT_TO_PUSH;
    }
    uint32_t rank = gw_initial_values_root(catalog, entry);
    if (rank == UINT32_MAX || !anyone_asked) {
        /* A mean needs no initial values. */
        entry->has_values = anyone_pushes && entry->spec.options.rule == GW_RULE_AVERAGE &&
                            !entry->attempt && !entry->pending;
        conclude(catalog, entry);
    } else if (!entry->supplying && entry->uses[rank].asked) {
        GW_ASSERT(gw_trainer_is_active(&catalog->members->trainers[rank]) &&
                  entry->uses[rank].want == GW_WANT_TO_OFFER);
        entry->supplying = true;
        entry->root = rank;
        entry->attempt++;
        gw_entry_changed(catalog, entry);
        tell_verdict(&catalog->members->trainers[rank], entry, GW_VERDICT_SUPPLY);
    }
}

bool gw_on_ask_initial(gw_catalog *catalog, gw_member *trainer, const gw_initial_body *ask)
{
    gw_entry *entry = gw_entry_at(catalog, ask->tensor);
    if (!entry || !entry->uses[trainer->index].holds)
        return false;
    if (entry->has_values) {
        tell_verdict(trainer, entry, GW_VERDICT_READY);
        return true;
    }
    entry->uses[trainer->index].asked = true;
    entry->uses[trainer->index].want = (uint8_t)ask->want;
    gw_entry_changed(catalog, entry);
    if (!gw_linked(&entry->waiting))
        entry->since = gw_now(catalog->job);
    gw_list_add(&catalog->waiting, &entry->waiting);
    return true;
}

bool gw_on_supplied(gw_catalog *catalog, gw_member *trainer, const gw_initial_body *supplied)
{
    gw_entry *entry = gw_entry_at(catalog, supplied->tensor);
    if (!entry || !entry->supplying || entry->root != trainer->index ||
        entry->attempt != supplied->attempt)
        return false;
    const gw_entry *holder = gw_catalog_find(catalog, entry->spec.name);
    if (entry->pending && (holder->leased || holder->state == GW_MAKING)) /* not read yet */
        return false;
    entry->supplying = false;
    entry->has_values = true;
    if (entry->pending)
        gw_catalog_publish(catalog, entry);
    conclude(catalog, entry);
    return true;
}

void gw_initial_values_review(gw_catalog *catalog)
{
    GW_LIST_EACH (entry, &catalog->waiting, gw_entry, waiting)
        if (entry->state == GW_MADE)
            elect(catalog, entry);
}
