#include "server/coordinator/tensors/creation.h"

#include "server/coordinator/job/job.h"

static gw_msg with_entry(const gw_catalog *catalog, const gw_entry *entry, gw_msg msg)
{
    msg.declaration.tensor = entry->id;
    msg.declaration.spec = entry->spec;
    msg.declaration.id = entry->serial;
    msg.declaration.lease = entry->leased ? entry->serial : 0;
    msg.declaration.restored_as = entry->restored_as;
    msg.declaration.saving = *catalog->job->settings->job.checkpoint_dir;
    return msg;
}

static void ask_engines(gw_catalog *catalog, gw_entry *entry, gw_msg msg)
{
    gw_entry_changed(catalog, entry);
    entry->state = GW_MAKING;
    entry->unanswered = gw_view_engines_present(&catalog->job->view);
    entry->create_status = GW_OK;
    entry->since = gw_now(catalog->job);
    gw_list_add(&catalog->waiting, &entry->waiting);
    msg = with_entry(catalog, entry, msg);
    gw_tell_servers(catalog->members, &msg);
}

void gw_catalog_make(gw_catalog *catalog, gw_entry *entry)
{
    bool stored = entry->from_checkpoint || entry->from_model;
    if (!entry->from_checkpoint)
        entry->original = entry->spec.options;
    entry->has_values = stored || entry->spec.sparse; /* a table needs no initial values */
    gw_msg create = {.type = GW_MSG_CREATE,
                     .declaration = {.step = entry->from_checkpoint ? entry->snapshot.step : 0,
                                     .hyper = entry->from_checkpoint ? entry->snapshot.hyper
                                                                     : entry->spec.options.hyper,
                                     .text = stored ? catalog->restore.path : ""}};
    ask_engines(catalog, entry, create);
}

void gw_catalog_amend(gw_catalog *catalog, gw_entry *entry)
{
    ask_engines(catalog, entry, (gw_msg){.type = GW_MSG_AMEND});
}

void gw_catalog_ask_again(gw_catalog *catalog)
{
    GW_LIST_EACH (entry, &catalog->waiting, gw_entry, waiting) {
        if (entry->state != GW_MAKING)
            continue;
        gw_entry_changed(catalog, entry);
        gw_msg amend = with_entry(catalog, entry, (gw_msg){.type = GW_MSG_AMEND});
        entry->unanswered = gw_view_engines_present(&catalog->job->view);
        gw_tell_servers(catalog->members, &amend);
    }
}

void gw_catalog_introduce(const gw_catalog *catalog, gw_member *server)
{
    for (size_t id = 0; id < gw_entry_count(catalog); id++) {
        const gw_entry *entry = gw_entry_at(catalog, id);
        if (!entry || entry->state == GW_UNMADE || entry->target)
            continue;
        gw_msg create =
            with_entry(catalog, entry,
                       (gw_msg){.type = GW_MSG_CREATE, .declaration.hyper = entry->original.hyper});
        gw_member_tell(server, &create);
    }
}
