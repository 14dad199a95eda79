/* Electing the trainer that supplies a tensor's first values. */
#include "server/coordinator/catalog.h"

static void tell_verdict(gw_member *trainer, const gw_entry *entry, gw_first_verdict verdict)
{
    gw_member_tell(
        trainer, &(gw_msg){.type = GW_MSG_VERDICT, .first = {entry->id, verdict, entry->attempt}});
}

static void conclude(gw_coordinator *c, gw_entry *entry)
{
    for (uint32_t rank = 0; rank < c->trainer_count; rank++) {
        if (entry->stakes[rank].asked)
            tell_verdict(&c->trainers[rank], entry,
                         entry->committed ? GW_FIRST_READY : GW_FIRST_NONE);
        entry->stakes[rank].asked = false;
    }
    gw_list_remove(&entry->waiting);
    gw_entry_changed(c, entry);
}

static bool anyone_wants(const gw_coordinator *c, const gw_entry *entry, gw_first_want want)
{
    for (const gw_stake *stake = entry->stakes; stake < entry->stakes + c->trainer_count; stake++)
        if (stake->asked && stake->want == want)
            return true;
    return false;
}

static bool any_has_quorum(const gw_coordinator *c)
{
    for (size_t id = 0; id < gw_entry_count(c); id++)
        if (gw_entry_at(c, id) && gw_entry_at(c, id)->spec.options.quorum)
            return true;
    return false;
}

/*
 * The lowest active rank, leaving out those that went straight to a push or a pull. A replacement
 * that has not asked may be waiting for the askers in another tensor, so it is a last resort. So
 * may anyone under async or once any tensor has a quorum, so a mean's first push then does not wait
 * for those who have not asked. Nor does a tensor that takes over a stored array, since every rank
 * offers the same values for that.
 */
uint32_t gw_first_values_await(const gw_coordinator *c, const gw_entry *entry)
{
    if (entry->supplying)
        return entry->root;
    const gw_options *options = &entry->spec.options;
    bool starts = options->rule == GW_RULE_AVERAGE && anyone_wants(c, entry, GW_FIRST_PUSH);
    bool awaits_replacements = !starts && !anyone_wants(c, entry, GW_FIRST_OFFER);
    bool awaits_initial_members = !starts || (options->mode == GW_MODE_SYNC && !any_has_quorum(c));
    for (uint32_t rank = 0; rank < c->trainer_count; rank++) {
        const gw_member *m = &c->trainers[rank];
        const gw_stake *stake = &entry->stakes[rank];
        bool awaited =
            !entry->pending && (m->initial ? awaits_initial_members : awaits_replacements);
        if (gw_active(m) && (stake->asked ? stake->want == GW_FIRST_OFFER : awaited))
            return rank;
    }
    return UINT32_MAX;
}

static void elect(gw_coordinator *c, gw_entry *entry)
{
    bool anyone_asked = false, anyone_pushes = false;
    for (const gw_stake *stake = entry->stakes; stake < entry->stakes + c->trainer_count; stake++) {
        anyone_asked |= stake->asked;
        anyone_pushes |= stake->asked && stake->want == GW_FIRST_PUSH;
    }
    uint32_t rank = gw_first_values_await(c, entry);
    if (rank == UINT32_MAX || !anyone_asked) {
        /* A mean needs no first values. */
        entry->committed = anyone_pushes && entry->spec.options.rule == GW_RULE_AVERAGE &&
                           !entry->attempt && !entry->pending;
        conclude(c, entry);
    } else if (!entry->supplying && entry->stakes[rank].asked) {
        GW_ASSERT(gw_active(&c->trainers[rank]) && entry->stakes[rank].want == GW_FIRST_OFFER);
        entry->supplying = true;
        entry->root = rank;
        entry->attempt++;
        gw_entry_changed(c, entry);
        tell_verdict(&c->trainers[rank], entry, GW_FIRST_SUPPLY);
    }
}

bool gw_on_ask_first(gw_member *trainer, const gw_first *ask)
{
    gw_coordinator *c = trainer->coordinator;
    gw_entry *entry = gw_entry_at(c, ask->tensor);
    if (!entry || !entry->stakes[trainer->index].holds)
        return false;
    if (entry->committed) {
        tell_verdict(trainer, entry, GW_FIRST_READY);
        return true;
    }
    entry->stakes[trainer->index].asked = true;
    entry->stakes[trainer->index].want = (uint8_t)ask->kind;
    gw_entry_changed(c, entry);
    if (!gw_linked(&entry->waiting))
        entry->since = gw_now(c);
    gw_list_add(&c->waiting, &entry->waiting);
    return true;
}

bool gw_on_supplied(gw_member *trainer, const gw_first *supplied)
{
    gw_entry *entry = gw_entry_at(trainer->coordinator, supplied->tensor);
    if (!entry || !entry->supplying || entry->root != trainer->index ||
        entry->attempt != supplied->attempt)
        return false;
    const gw_entry *holder = gw_catalog_find(trainer->coordinator, entry->spec.name);
    if (entry->pending && (holder->leased || holder->state == GW_MAKING)) /* it has not read that */
        return false;
    entry->supplying = false;
    entry->committed = true;
    if (entry->pending)
        gw_catalog_publish(trainer->coordinator, entry);
    conclude(trainer->coordinator, entry);
    return true;
}

void gw_agreements_review(gw_coordinator *c)
{
    GW_LIST_EACH (entry, &c->waiting, gw_entry, waiting)
        if (entry->state == GW_MADE)
            elect(c, entry);
    gw_barrier_review(c);
}
