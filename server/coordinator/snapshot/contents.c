#include "server/coordinator/snapshot/contents.h"

#include <fnmatch.h>

void gw_entry_set_training(gw_catalog *catalog, gw_entry *entry, bool training)
{
    if (entry->training != training)
        gw_entry_changed(catalog, entry);
    entry->training = training;
}

/*
 * A program that drops all its tensors before it closes is tidying up, and still wants them saved.
 */
static bool saves_dropped(const gw_contents *contents)
{
    GW_EACH_ENTRY (entry, contents->catalog)
        if (entry->state != GW_DROPPED && entry->state != GW_UNMADE && !entry->from_checkpoint &&
            !entry->spec.stored && !gw_spec_is_scratch(&entry->spec))
            return false;
    return gw_job_is_ending(contents->job) || contents->job->phase == GW_LINGERING;
}

/* Whether this is bookkeeping that gradwire.torch saved up to 0.3, and no longer writes. */
static bool is_obsolete(const gw_entry *entry)
{
    static const char *const patterns[] = {".gradwire.+([0-9]).ranks+([0-9])",
                                           ".gradwire.+([0-9]).steps", ".gradwire.ddp.+([0-9])"};
    for (size_t i = 0; entry->from_checkpoint && i < GW_LENGTH(patterns); i++)
        if (fnmatch(patterns[i], entry->spec.name, FNM_EXTMATCH) == 0)
            return true;
    return false;
}

/*
 * Whether restored parameters are yet to be declared. Their optimizer may be wrapped later, and
 * would then need its old bookkeeping too.
 */
static bool awaits_declarations(const gw_contents *contents)
{
    GW_EACH_ENTRY (entry, contents->catalog)
        if (entry->from_checkpoint && !entry->spec.stored && !gw_spec_is_bookkeeping(&entry->spec))
            return true;
    return false;
}

void gw_contents_reset(gw_contents *contents)
{
    bool dropped_too = saves_dropped(contents), obsolete_too = awaits_declarations(contents);
    GW_EACH_ENTRY (entry, contents->catalog) {
        bool wanted = !gw_spec_is_scratch(&entry->spec) && (obsolete_too || !is_obsolete(entry));
        entry->in_snapshot =
            wanted && entry->has_values && contents->job->phase != GW_RESTORING &&
            (entry->state == GW_MADE || (entry->state == GW_DROPPED && dropped_too) ||
             (entry->state == GW_MAKING && !entry->from_model));
        entry->half_written_in_snapshot = false;
        entry->snapshot = (gw_snapshot_entry){.tensor = entry->id,
                                              .hyper = entry->snapshot.hyper,
                                              .whole = true,
                                              .closed = GW_NO_STEP,
                                              .barriers = GW_NO_STEP};
    }
}

/* A trainer that died in its last step may have brought new hyperparameters to only some shards. */
static void take_newer_hyper(gw_snapshot_entry *tensor, const gw_snapshot_entry *shard)
{
    if (shard->hyper_step < tensor->hyper_step)
        return;
    tensor->hyper = shard->hyper;
    tensor->hyper_step = shard->hyper_step;
}

bool gw_contents_merge(gw_contents *contents, gw_bytes list, bool held)
{
    gw_codec codec = gw_reader(list);
    while (gw_codec_more(&codec)) {
        gw_snapshot_entry shard;
        gw_code_snapshot_entry(&codec, &shard);
        gw_entry *entry = codec.failed ? NULL : gw_entry_at(contents->catalog, shard.tensor);
        if (!entry)
            continue;
        take_newer_hyper(&entry->snapshot, &shard);
        entry->snapshot.whole &= shard.whole;
        entry->half_written_in_snapshot |= entry->half_written != 0;
        entry->snapshot.closed = GW_MIN(entry->snapshot.closed, shard.closed);
        entry->in_snapshot &= held || shard.whole;
        if (held && gw_entry_is_async(entry) && entry->training)
            contents->step = GW_MAX(contents->step, shard.step);
        if ((!held || gw_entry_is_async(entry)) && shard.step > entry->snapshot.step) {
            entry->snapshot.step = shard.step;
            entry->snapshot.barriers = shard.barriers;
        }
    }
    return !codec.failed;
}

static bool has_stepped(const gw_entry *entry)
{
    return entry->in_snapshot && entry->snapshot.step > entry->saved_step;
}

bool gw_contents_changed(const gw_contents *contents)
{
    GW_EACH_ENTRY (entry, contents->catalog)
        if (has_stepped(entry))
            return true;
    return false;
}

bool gw_contents_have_quorum(const gw_contents *contents)
{
    GW_EACH_ENTRY (entry, contents->catalog)
        if (has_stepped(entry) && entry->spec.options.quorum)
            return true;
    return false;
}

/* The job's step. Idle tensors are left out, since one may be far ahead of those being trained. */
static uint64_t furthest_in_training(gw_contents *contents)
{
    uint64_t training = 0, stepped = 0;
    bool reported = false;
    GW_EACH_ENTRY (entry, contents->catalog) {
        if (gw_entry_is_async(entry) && has_stepped(entry))
            gw_entry_set_training(contents->catalog, entry, true);
        reported |= entry->in_snapshot && entry->training && !gw_entry_is_async(entry);
        training =
            GW_MAX(training, entry->in_snapshot && entry->training ? entry->snapshot.step : 0);
        stepped = GW_MAX(stepped, has_stepped(entry) ? entry->snapshot.step : 0);
    }
    uint64_t step = reported ? training : GW_MAX(training, stepped);
    return step ? step : contents->step;
}

void gw_contents_choose(gw_contents *contents, gw_buf *list)
{
    gw_codec codec = gw_writer(list);
    contents->step = furthest_in_training(contents);
    GW_EACH_ENTRY (entry, contents->catalog)
        if (entry->in_snapshot)
            gw_code_snapshot_entry(&codec, &entry->snapshot);
}

bool gw_contents_torn(const gw_contents *contents)
{
    GW_EACH_ENTRY (entry, contents->catalog)
        if (entry->in_snapshot && !gw_entry_is_async(entry) &&
            entry->snapshot.closed < entry->snapshot.step)
            return true;
    return false;
}

const char *gw_contents_half_written(const gw_contents *contents)
{
    GW_EACH_ENTRY (entry, contents->catalog)
        if (entry->in_snapshot && entry->half_written_in_snapshot)
            return entry->spec.name;
    return NULL;
}

void gw_contents_saved(gw_contents *contents)
{
    GW_EACH_ENTRY (entry, contents->catalog) {
        if ((entry->in_snapshot || gw_entry_places_snapshot(entry)) &&
            entry->snapshot.step > entry->saved_step) {
            entry->saved_step = entry->snapshot.step;
            gw_entry_changed(contents->catalog, entry);
        }
    }
}
