/* What goes into a checkpoint: which step of each tensor, and which state of each trainer. */
#include "server/membership/state.h"

#include <stdlib.h>

#include "common/random.h"

/* ---- Trainers' state ---- */

static void fill(gw_attachment *attachment, uint64_t step, gw_bytes bytes)
{
    attachment->present = true;
    attachment->step = step;
    attachment->bytes.size = 0;
    gw_buf_add(&attachment->bytes, bytes.data, bytes.size);
}

/* A few are kept, since a trainer may have queued pushes beyond the step that gets saved. */
void gw_member_attach(gw_member *trainer, uint64_t step, gw_bytes bytes)
{
    gw_attachment *history = trainer->attached;
    if (history[0].present && history[0].step != step) {
        gw_attachment oldest = history[GW_ATTACHED_HISTORY - 1];
        memmove(history + 1, history, (GW_ATTACHED_HISTORY - 1) * sizeof *history);
        history[0] = oldest;
    }
    fill(&history[0], step, bytes);
    trainer->kept.attached = true;
    if (trainer->unsettled && step <= trainer->coordinator->saver.level)
        fill(&trainer->to_save, step, bytes);
}

void gw_coordinator_attach(gw_coordinator *coordinator, uint32_t rank, gw_bytes state)
{
    gw_member_attach(&coordinator->trainers[rank], 0, state);
}

gw_bytes gw_coordinator_attached(const gw_coordinator *coordinator, uint32_t rank)
{
    return gw_buf_bytes(&coordinator->trainers[rank].attached[0].bytes);
}

/*
 * A trainer attaches after its step has closed, so the state may trail the cut by a moment.
 * Asynchronous steps have no such moment, and the state is taken as it stands.
 */
void gw_contents_ask_trainers(gw_coordinator *c)
{
    for (gw_member *m = c->trainers; m < c->servers; m++) {
        m->to_save.present = false;
        for (const gw_attachment *a = m->attached;
             a < m->attached + GW_ATTACHED_HISTORY && !m->to_save.present; a++)
            if (a->present && a->step <= c->saver.level)
                fill(&m->to_save, a->step, gw_buf_bytes(&a->bytes));
        if (c->saver.all_async)
            continue;
        m->unsettled = m->presence == GW_LIVE;
        gw_member_tell(m, &(gw_msg){.type = GW_MSG_SETTLE,
                                    .save = {.id = c->saver.id, .step = c->saver.level}});
    }
}

/* ---- Tensors ---- */

static bool is_async(const gw_entry *entry)
{
    return entry->spec.options.mode == GW_MODE_ASYNC;
}

static bool one_behind(const gw_coordinator *c, const gw_entry *entry)
{
    return !is_async(entry) && entry->cut.step + 1 == c->saver.level;
}

void gw_contents_reset(gw_coordinator *c)
{
    for (size_t id = 0; id < gw_entry_count(c); id++) {
        gw_entry *entry = gw_entry_at(c, id);
        if (!entry)
            continue;
        entry->in_cut = entry->committed && (entry->state == GW_MADE ||
                                             (entry->state == GW_MAKING && !entry->in_model));
        entry->cut = (gw_cut_entry){.tensor = entry->id, .whole = true, .barriers = GW_NO_STEP};
    }
}

bool gw_contents_merge(gw_coordinator *c, gw_bytes list, bool held)
{
    gw_codec codec = gw_reader(list);
    while (gw_codec_more(&codec)) {
        gw_cut_entry shard;
        gw_code_cut_entry(&codec, &shard);
        gw_entry *entry = codec.failed ? NULL : gw_entry_at(c, shard.tensor);
        if (!entry)
            continue;
        entry->cut.hyper = shard.hyper;
        entry->cut.whole &= shard.whole;
        if (held && is_async(entry))
            c->saver.step = GW_MAX(c->saver.step, shard.step);
        if ((!held || is_async(entry)) && shard.step > entry->cut.step) {
            entry->cut.step = shard.step;
            entry->cut.barriers = shard.barriers;
        }
    }
    return !codec.failed;
}

/*
 * Each tensor is cut at the step that its furthest chunk has closed. When levelling, one that is a
 * single step behind the rest is taken to be in the middle of the same iteration, and waited for.
 */
void gw_contents_choose(gw_coordinator *c, gw_buf *list)
{
    gw_saver *saver = &c->saver;
    gw_codec codec = gw_writer(list);
    bool any_levelled = false;
    saver->step = saver->level = 0;
    bool any_async = false, any_other = false;
    for (size_t id = 0; id < gw_entry_count(c); id++) {
        gw_entry *entry = gw_entry_at(c, id);
        if (!entry || !(entry->in_cut &= entry->cut.whole))
            continue;
        saver->step = GW_MAX(saver->step, entry->cut.step);
        saver->level = GW_MAX(saver->level, is_async(entry) ? 0 : entry->cut.step);
        *(is_async(entry) ? &any_async : &any_other) = true;
    }
    saver->all_async = any_async && !any_other;
    for (size_t id = 0; id < gw_entry_count(c); id++) {
        gw_entry *entry = gw_entry_at(c, id);
        if (!entry || !entry->in_cut)
            continue;
        if (saver->levelling && one_behind(c, entry)) {
            entry->cut.step++;
            entry->cut.barriers = GW_NO_STEP;
            any_levelled = true;
        }
        gw_code_cut_entry(&codec, &entry->cut);
    }
    saver->levelling = any_levelled;
}

/*
 * When the stop's signal has killed the trainers within an iteration, a tensor that they had not
 * reached has had a step with no gradients. Left behind, it would stay behind after the restore.
 */
static uint64_t recorded_step(const gw_coordinator *c, const gw_entry *entry)
{
    bool preempted = c->config.stop_wait && c->saver.stop_cause && !gw_count_trainers(c, GW_LIVE) &&
                     gw_count_trainers(c, GW_DEAD);
    return entry->cut.step + (preempted && one_behind(c, entry));
}

uint64_t gw_manifest_digest(const gw_manifest *manifest)
{
    uint64_t digest = gw_mix(manifest->step);
    for (size_t i = 0; i < manifest->part_count; i++)
        digest += gw_mix(manifest->parts[i].checksum);
    return digest;
}

/* The parts are already in the manifest. */
gw_status gw_contents_describe(gw_coordinator *c, gw_error *err)
{
    gw_manifest *manifest = &c->saver.manifest;
    manifest->step = c->saver.step;
    manifest->id = gw_mix(gw_mix(c->config.job) + c->saver.id) | 1;
    manifest->parent = c->saver.parent;
    manifest->chunk_elements = gw_chunk_elements(c->settings);
    manifest->trainers = c->trainer_count;
    manifest->tensors = calloc(gw_entry_count(c) + 1, sizeof *manifest->tensors);
    manifest->attached = calloc(c->trainer_count, sizeof *manifest->attached);
    bool enough = manifest->tensors && manifest->attached;
    for (size_t id = 0; enough && id < gw_entry_count(c); id++) {
        const gw_entry *entry = gw_entry_at(c, id);
        if (entry && entry->in_cut)
            manifest->tensors[manifest->tensor_count++] =
                (gw_ckpt_tensor){entry->spec, entry->cut.hyper, recorded_step(c, entry)};
    }
    for (const gw_member *m = c->trainers; enough && m < c->servers; m++) {
        const gw_buf *state = &m->to_save.bytes;
        enough = !state->failed;
        if (m->to_save.present && state->size)
            manifest->attached[manifest->attached_count++] =
                (gw_ckpt_attached){m->index, (uint32_t)state->size, state->data};
    }
    return enough ? GW_OK : gw_fail(err, GW_ERR_LIMIT, "the coordinator ran out of memory");
}
