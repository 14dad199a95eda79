#include "server/coordinator/tensors/writes.h"

#include "server/coordinator/job/job.h"

static void answer(gw_member *trainer, const gw_entry *entry, uint64_t request)
{
    gw_member_tell(trainer, &(gw_msg){.type = GW_MSG_WRITING,
                                      .writing = {.id = request, .tensor = entry->id}});
}

bool gw_on_writing(gw_catalog *catalog, gw_member *trainer, const gw_writing *writing)
{
    gw_entry *entry = gw_entry_at(catalog, writing->tensor);
    if (!entry || !writing->id)
        return false;
    gw_open_write *write = &entry->uses[trainer->index].write;
    uint32_t plane = 1U << writing->plane;
    bool begins = writing->stage == GW_WRITING_BEGINS;
    gw_entry_changed(catalog, entry);
    if (begins && entry->spec.sparse && catalog->holds_rows) {
        write->held_request = writing->id;
        return true;
    }
    bool is_open = begins || writing->stage == GW_WRITING_PART_DONE;
    *write = (gw_open_write){.plane = is_open ? plane : 0, .under_way = begins};
    /* A write to a table has only some of its rows, so it makes good no other. */
    if (writing->stage == GW_WRITING_DONE && !entry->spec.sparse)
        entry->half_written &= ~plane;
    answer(trainer, entry, writing->id);
    return true;
}

void gw_writes_abandon(gw_catalog *catalog, uint32_t rank)
{
    GW_EACH_ENTRY (entry, catalog) {
        gw_open_write write = entry->uses[rank].write;
        if (!write.plane && !write.held_request)
            continue;
        entry->uses[rank].write = (gw_open_write){0};
        gw_entry_changed(catalog, entry);
        if (!write.plane)
            continue;
        entry->half_written |= write.plane;
        gw_log(
            catalog->job->log, GW_LOG_WARNING,
            "rank %u did not finish its write to '%s', so no checkpoint is whole until that is %s",
            rank, entry->spec.name, entry->spec.sparse ? "dropped" : "written again");
    }
}

static void release_rows(gw_catalog *catalog, gw_entry *table)
{
    GW_EACH_TRAINER (m, catalog->members) {
        gw_open_write *write = &table->uses[m->index].write;
        if (!write->held_request)
            continue;
        answer(m, table, write->held_request);
        *write = (gw_open_write){.plane = 1U << GW_PLANE_VALUES, .under_way = true};
        gw_entry_changed(catalog, table);
    }
}

void gw_writes_hold_rows(gw_catalog *catalog, bool hold)
{
    bool releases = catalog->holds_rows && !hold;
    catalog->holds_rows = hold;
    if (!releases)
        return;
    GW_EACH_ENTRY (entry, catalog)
        if (entry->spec.sparse)
            release_rows(catalog, entry);
}

bool gw_writes_rows_under_way(const gw_catalog *catalog)
{
    GW_EACH_ENTRY (entry, catalog)
        for (uint32_t rank = 0; entry->spec.sparse && rank < catalog->members->trainer_count;
             rank++)
            if (entry->uses[rank].write.under_way)
                return true;
    return false;
}
