/*
 * State that only the trainers have, such as that of an optimizer which runs on them. Once a job
 * has any, a checkpoint is whole only at steps for which some trainer has said that the servers
 * have it. client/core/unsaved.c is the other side.
 */
#include "server/coordinator/saving.h"

void gw_on_unsaved(gw_member *trainer, const gw_save *unsaved)
{
    gw_saver *saver = &trainer->coordinator->saver;
    if (!strstr(saver->unsaved, unsaved->text))
        gw_append(saver->unsaved, sizeof saver->unsaved, "%s%s", *saver->unsaved ? " and " : "",
                  unsaved->text);
    gw_member_tell(trainer, &(gw_msg){.type = GW_MSG_UNSAVED, .save.id = unsaved->id});
}

/* NULL for a tensor that is newer than the trainer's last FLUSHED. */
static uint64_t *flushed_step(const gw_member *trainer, uint64_t tensor)
{
    const gw_buf *steps = &trainer->iteration.flushed;
    return tensor < steps->size / sizeof(uint64_t) ? (uint64_t *)(void *)steps->data + tensor
                                                   : NULL;
}

/* What it has said of a tensor that it has since dropped still holds, for the job's last save. */
bool gw_on_flushed(gw_member *trainer, gw_bytes steps)
{
    gw_coordinator *c = trainer->coordinator;
    gw_buf *flushed = &trainer->iteration.flushed;
    gw_codec codec = gw_reader(steps);
    while (flushed->size < gw_entry_count(c) * sizeof(uint64_t) && !flushed->failed)
        gw_buf_add(flushed, &(uint64_t){0}, sizeof(uint64_t));
    if (flushed->failed)
        gw_job_out_of_memory(c);
    while (gw_codec_more(&codec)) {
        gw_tensor_step reached;
        GW_CODE(&codec, reached);
        if (!codec.failed && flushed_step(trainer, reached.tensor))
            *flushed_step(trainer, reached.tensor) = reached.step;
    }
    trainer->kept.attached = true;
    return !codec.failed;
}

/* With uneven data, no one trainer need know where every tensor stands. */
static bool is_flushed(const gw_coordinator *c, const gw_entry *entry)
{
    for (const gw_member *m = c->trainers; m < c->servers; m++)
        if (flushed_step(m, entry->id) && *flushed_step(m, entry->id) == entry->snapshot.step)
            return true;
    return false;
}

bool gw_unsaved_lacking(const gw_coordinator *c)
{
    if (!*c->saver.unsaved || gw_in_rounds(c))
        return false;
    GW_EACH_ENTRY (entry, c)
        if (entry->in_snapshot && !gw_entry_is_async(entry) &&
            entry->snapshot.step != entry->saved_step && !is_flushed(c, entry))
            return true;
    return false;
}
