#include "server/coordinator/snapshot/unsaved.h"

#include <stdlib.h>
#include <string.h>

#include "server/coordinator/members/outcome.h"

bool gw_unsaved_state_init(gw_unsaved_state *unsaved)
{
    unsaved->flushed = calloc(unsaved->members->trainer_count, sizeof *unsaved->flushed);
    return unsaved->flushed;
}

void gw_unsaved_state_free(gw_unsaved_state *unsaved)
{
    for (uint32_t rank = 0; unsaved->flushed && rank < unsaved->members->trainer_count; rank++)
        gw_buf_free(&unsaved->flushed[rank]);
    free(unsaved->flushed);
}

void gw_on_unsaved(gw_unsaved_state *unsaved, gw_member *trainer, const gw_save *notice)
{
    if (!strstr(unsaved->names, notice->text))
        gw_append(unsaved->names, sizeof unsaved->names, "%s%s", *unsaved->names ? " and " : "",
                  notice->text);
    gw_member_tell(trainer, &(gw_msg){.type = GW_MSG_UNSAVED, .save.id = notice->id});
}

/* NULL for a tensor that is newer than the trainer's last FLUSHED. */
static uint64_t *flushed_step(const gw_unsaved_state *unsaved, const gw_member *trainer,
                              uint64_t tensor)
{
    const gw_buf *steps = &unsaved->flushed[trainer->index];
    return tensor < steps->size / sizeof(uint64_t) ? (uint64_t *)(void *)steps->data + tensor
                                                   : NULL;
}

/*
 * A tensor that the list omits keeps its step: it may be dropped, and yet be in the last
 * checkpoint.
 */
bool gw_on_flushed(gw_unsaved_state *unsaved, gw_member *trainer, gw_bytes steps)
{
    gw_buf *flushed = &unsaved->flushed[trainer->index];
    gw_codec codec = gw_reader(steps);
    while (flushed->size < gw_entry_count(unsaved->catalog) * sizeof(uint64_t) && !flushed->failed)
        gw_buf_add(flushed, &(uint64_t){0}, sizeof(uint64_t));
    if (flushed->failed)
        gw_fail_job_for_memory(unsaved->members);
    while (gw_codec_more(&codec)) {
        gw_tensor_step reached;
        GW_CODE(&codec, reached);
        if (!codec.failed && flushed_step(unsaved, trainer, reached.tensor))
            *flushed_step(unsaved, trainer, reached.tensor) = reached.step;
    }
    trainer->logged.progress_changed = true;
    return !codec.failed;
}

/* With uneven data, no one trainer need know where every tensor stands. */
static bool is_flushed(const gw_unsaved_state *unsaved, const gw_entry *entry)
{
    GW_EACH_TRAINER (m, unsaved->members)
        if (flushed_step(unsaved, m, entry->id) &&
            *flushed_step(unsaved, m, entry->id) == entry->snapshot.step)
            return true;
    return false;
}

bool gw_unsaved_lacking(const gw_unsaved_state *unsaved)
{
    if (!*unsaved->names || gw_in_rounds(unsaved->job))
        return false;
    GW_EACH_ENTRY (entry, unsaved->catalog)
        if (entry->in_snapshot && !gw_entry_is_async(entry) &&
            entry->snapshot.step != entry->saved_step && !is_flushed(unsaved, entry))
            return true;
    return false;
}
