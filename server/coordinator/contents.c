/* What goes into a checkpoint: which tensors, and which step of each. */
#include "server/coordinator/saving.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "common/base/random.h"

/* A program that drops all its tensors before it closes is tidying up, not giving them up. */
static bool saves_dropped(const gw_coordinator *c)
{
    GW_EACH_ENTRY (entry, c)
        if (entry->state != GW_DROPPED && entry->state != GW_UNMADE && !entry->inherited &&
            !entry->spec.stored && !gw_spec_is_scratch(&entry->spec))
            return false;
    return gw_job_is_ending(c) || c->phase == GW_LINGERING;
}

/* gradwire.torch saved these up to 0.3. It now reads a count of steps from them, at most. */
static bool is_obsolete(const gw_entry *entry)
{
    static const char *const patterns[] = {".gradwire.+([0-9]).ranks+([0-9])",
                                           ".gradwire.+([0-9]).steps", ".gradwire.ddp.+([0-9])"};
    for (size_t i = 0; entry->inherited && i < GW_LENGTH(patterns); i++)
        if (fnmatch(patterns[i], entry->spec.name, FNM_EXTMATCH) == 0)
            return true;
    return false;
}

/* An optimizer that is wrapped later would need its bookkeeping along with its parameters. */
static bool awaits_declarations(const gw_coordinator *c)
{
    GW_EACH_ENTRY (entry, c)
        if (entry->inherited && !entry->spec.stored && !gw_spec_is_bookkeeping(&entry->spec))
            return true;
    return false;
}

void gw_contents_reset(gw_coordinator *c)
{
    bool dropped_too = saves_dropped(c), obsolete_too = awaits_declarations(c);
    GW_EACH_ENTRY (entry, c) {
        bool wanted = !gw_spec_is_scratch(&entry->spec) && (obsolete_too || !is_obsolete(entry));
        entry->in_snapshot =
            wanted && entry->committed && c->phase != GW_RESTORING &&
            (entry->state == GW_MADE || (entry->state == GW_DROPPED && dropped_too) ||
             (entry->state == GW_MAKING && !entry->in_model));
        entry->snapshot = (gw_snapshot_entry){.tensor = entry->id,
                                              .hyper = entry->snapshot.hyper,
                                              .whole = true,
                                              .closed = GW_NO_STEP,
                                              .barriers = GW_NO_STEP};
    }
}

/* Each tensor is cut at the step that its furthest chunk has closed. */
bool gw_contents_merge(gw_coordinator *c, gw_bytes list, bool held)
{
    gw_codec codec = gw_reader(list);
    while (gw_codec_more(&codec)) {
        gw_snapshot_entry shard;
        gw_code_snapshot_entry(&codec, &shard);
        gw_entry *entry = codec.failed ? NULL : gw_entry_at(c, shard.tensor);
        if (!entry)
            continue;
        entry->snapshot.hyper = shard.hyper;
        entry->snapshot.whole &= shard.whole;
        entry->snapshot.closed = GW_MIN(entry->snapshot.closed, shard.closed);
        entry->in_snapshot &= held || shard.whole;
        if (held && gw_entry_is_async(entry) && entry->training)
            c->saver.step = GW_MAX(c->saver.step, shard.step);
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

bool gw_contents_changed(const gw_coordinator *c)
{
    GW_EACH_ENTRY (entry, c)
        if (has_stepped(entry))
            return true;
    return false;
}

bool gw_contents_have_quorum(const gw_coordinator *c)
{
    GW_EACH_ENTRY (entry, c)
        if (has_stepped(entry) && entry->spec.options.quorum)
            return true;
    return false;
}

/* A tensor that stands idle may be far ahead of those that are being trained. */
static uint64_t furthest_in_training(gw_coordinator *c)
{
    uint64_t training = 0, stepped = 0;
    bool reported = false;
    GW_EACH_ENTRY (entry, c) {
        if (gw_entry_is_async(entry) && has_stepped(entry))
            gw_entry_set_training(c, entry, true);
        reported |= entry->in_snapshot && entry->training && !gw_entry_is_async(entry);
        training =
            GW_MAX(training, entry->in_snapshot && entry->training ? entry->snapshot.step : 0);
        stepped = GW_MAX(stepped, has_stepped(entry) ? entry->snapshot.step : 0);
    }
    uint64_t step = reported ? training : GW_MAX(training, stepped);
    return step ? step : c->saver.step;
}

void gw_contents_choose(gw_coordinator *c, gw_buf *list)
{
    gw_codec codec = gw_writer(list);
    c->saver.step = furthest_in_training(c);
    GW_EACH_ENTRY (entry, c)
        if (entry->in_snapshot)
            gw_code_snapshot_entry(&codec, &entry->snapshot);
}

bool gw_contents_torn(const gw_coordinator *c)
{
    GW_EACH_ENTRY (entry, c)
        if (entry->in_snapshot && !gw_entry_is_async(entry) &&
            entry->snapshot.closed < entry->snapshot.step)
            return true;
    return false;
}

void gw_contents_saved(gw_coordinator *c)
{
    GW_EACH_ENTRY (entry, c) {
        if ((entry->in_snapshot || gw_entry_places_snapshot(entry)) &&
            entry->snapshot.step > entry->saved_step) {
            entry->saved_step = entry->snapshot.step;
            gw_entry_changed(c, entry);
        }
    }
}

uint64_t gw_manifest_digest(const gw_manifest *manifest)
{
    uint64_t digest = gw_mix(manifest->step);
    for (size_t i = 0; i < manifest->part_count; i++)
        digest += gw_mix(manifest->parts[i].checksum);
    return digest;
}

/* Names may have changed hands since the cut, so only what is in it is searched. */
static const gw_entry *saved_as(const gw_coordinator *c, const char *name)
{
    GW_EACH_ENTRY (entry, c)
        if (entry->in_snapshot && strcmp(entry->spec.name, name) == 0)
            return entry;
    return NULL;
}

/* One whose target has no values is left out. */
static void describe_alias(gw_coordinator *c, const gw_entry *alias)
{
    gw_manifest *manifest = &c->saver.manifest;
    const gw_entry *values = alias;
    for (size_t hops = gw_entry_count(c); values && values->target; hops--)
        values = hops ? saved_as(c, values->target) : NULL;
    if (values && !values->spec.sparse)
        manifest->aliases[manifest->alias_count++] =
            (gw_ckpt_alias){alias->spec.name, values->spec.name};
}

/* The parts are already in the manifest. */
gw_status gw_contents_describe(gw_coordinator *c, gw_error *err)
{
    gw_manifest *manifest = &c->saver.manifest;
    manifest->step = c->saver.step;
    manifest->id = gw_saver_checkpoint_id(c);
    manifest->parent = c->saver.parent;
    manifest->mid_iteration = c->saver.mid_iteration;
    manifest->chunk_elements = gw_chunk_elements(c->settings);
    manifest->trainers = c->trainer_count;
    manifest->tensors = calloc(gw_entry_count(c) + 1, sizeof *manifest->tensors);
    manifest->attached = calloc(c->trainer_count, sizeof *manifest->attached);
    manifest->aliases = calloc(gw_entry_count(c) + 1, sizeof *manifest->aliases);
    if (!manifest->tensors || !manifest->attached || !manifest->aliases)
        return gw_fail(err, GW_ERR_LIMIT, "the coordinator ran out of memory");
    GW_EACH_ENTRY (entry, c)
        if (entry->in_snapshot && entry->target)
            describe_alias(c, entry);
        else if (entry->in_snapshot)
            manifest->tensors[manifest->tensor_count++] =
                (gw_ckpt_tensor){entry->spec, entry->snapshot.hyper, entry->snapshot.step};
    for (const gw_member *m = c->trainers; m < c->servers; m++) {
        const gw_buf *state = &m->to_save.bytes;
        if (state->failed)
            return gw_fail(err, GW_ERR_LIMIT, "the coordinator ran out of memory");
        if (m->to_save.present && state->size)
            manifest->attached[manifest->attached_count++] =
                (gw_ckpt_attached){m->index, (uint32_t)state->size, state->data};
    }
    return GW_OK;
}
