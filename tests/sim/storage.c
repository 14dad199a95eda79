#include "tests/sim/storage.h"

#include <inttypes.h>
#include <stdio.h>

#include "server/coordinator/control/modules.h"
#include "tests/sim/arrays.h"
#include "tests/sim/coordinator.h"
#include "tests/sim/faults.h"
#include "tests/sim/iterations.h"
#include "tests/sim/ledger/saved.h"
#include "tests/sim/ledger/versions.h"
#include "tests/sim/ledger/writes.h"
#include "tests/sim/plan.h"
#include "tests/sim/restore.h"
#include "tests/sim/rounds.h"
#include "tests/sim/rows.h"
#include "tests/sim/staleness.h"
#include "tests/sim/tally.h"
#include "tests/sim/world.h"

enum { BUCKETS_AT_ONCE = 40 };

static const gw_error succeeded = {.status = GW_OK, .text = ""},
                      disk_full = {.status = GW_ERR_STORAGE, .text = "the disk is full"};

/* The store as one coordinator sees it. Once that is replaced, its operations never end. */
typedef struct client {
    gw_coordinator_host host;
    sim_event done;
    const gw_error *outcome;
} client;

static struct {
    client *client;
    char committed[16]; /* the staging directory of the newest checkpoint */
    gw_save_request committed_for;
    unsigned attempts;
    sim_writes due[SIM_MAX_TENSORS]; /* as the attempt began */
    char staging[16];
    struct {
        bool written;
        sim_tag version;
    } chunks[SIM_MAX_TENSORS][SIM_MAX_CHUNKS];
    sim_writes writes[SIM_MAX_TENSORS][SIM_MAX_CHUNKS];
} store;

static const gw_error *draw_outcome(void)
{
    bool fails = sim_one_in(plan.disk_failure_odds);
    tally.failed_writes += fails;
    return fails ? &disk_full : &succeeded;
}

/* ---- Engines' parts ---- */

static void write_chunk(const char *staging, uint32_t tensor, const gw_ckpt_chunk *chunk)
{
    bool current = strcmp(staging, store.staging) == 0;
    sim_writes found = {0};
    sim_tag version =
        plan.rounds
            ? sim_rounds_of(tensor, chunk->index, chunk->planes[GW_PLANE_VALUES])
            : sim_read_saved(tensor, chunk, current ? store.due[tensor] : (sim_writes){0}, &found);
    if (!current)
        return;
    SIM_REQUIRE(!store.chunks[tensor][chunk->index].written, "a checkpoint has a chunk twice");
    store.chunks[tensor][chunk->index].written = true;
    store.chunks[tensor][chunk->index].version = version;
    store.writes[tensor][chunk->index] = found;
}

static void write_next(sim_event *event)
{
    sim_writer *writer = GW_OWNER(event, sim_writer, next);
    const gw_ckpt_job *job = writer->job;
    const gw_error *outcome = writer->cancelled ? &disk_full : draw_outcome();
    if (outcome->status || writer->slice == job->slice_count) {
        gw_engine_part_saved(writer->engine, &(gw_ckpt_part){0}, outcome);
        return;
    }
    const gw_ckpt_slice *slice = &job->slices[writer->slice];
    const gw_ckpt_chunk *chunk = &slice->chunks[writer->chunk];
    writer->chunk =
        GW_MIN(writer->chunk + (slice->spec->sparse ? BUCKETS_AT_ONCE : 1), slice->chunk_count);
    const gw_ckpt_chunk *end = &slice->chunks[writer->chunk];
    if (writer->chunk == slice->chunk_count) {
        writer->slice++;
        writer->chunk = 0;
    }
    sim_after(event, sim_below(plan.disk_delay));
    for (; chunk < end; chunk++) {
        bool current = strcmp(job->draft, store.staging) == 0;
        if (!slice->spec->sparse && !slice->spec->stored)
            write_chunk(job->draft, sim_tensor_of(slice->spec), chunk);
        else if (current && slice->spec->stored)
            sim_arrays_note_chunk(slice->spec, chunk);
        else if (current)
            sim_rows_note_bucket(sim_tensor_of(slice->spec), chunk);
        gw_engine_chunk_saved(writer->engine, chunk);
    }
}

void sim_writer_start(sim_writer *writer, sim_process *server, gw_engine *engine,
                      const gw_ckpt_job *job)
{
    SIM_REQUIRE(!writer->next.pending, "an engine writes two checkpoints at once");
    *writer = (sim_writer){.engine = engine, .job = job, .next = {write_next, server, false}};
    sim_after(&writer->next, sim_below(plan.disk_delay));
}

/* ---- The coordinator's side ---- */

static void on_done(sim_event *event)
{
    if (event == &store.client->done)
        gw_coordinator_stored(sim_coordinator(), store.staging, store.client->outcome);
}

static void finish_later(const gw_error *outcome)
{
    SIM_REQUIRE(!store.client->done.pending, "the coordinator runs two storage operations at once");
    store.client->outcome = outcome;
    sim_after(&store.client->done, sim_below(plan.disk_delay));
}

static void begin(gw_coordinator_host *host, const char *directory)
{
    (void)directory;
    if (host != &store.client->host)
        return;
    snprintf(store.staging, sizeof store.staging, "%u", ++store.attempts);
    memset(store.chunks, 0, sizeof store.chunks);
    for (uint32_t tensor = 0; tensor < plan.tensor_count; tensor++)
        store.due[tensor] = sim_plain_writes_done(tensor);
    sim_staleness_note_save();
    sim_rows_note_save();
    sim_arrays_note_save();
    sim_iterations_note_attempt();
    finish_later(draw_outcome());
}

static void check_tensor(const gw_ckpt_tensor *saved)
{
    uint32_t tensor = sim_tensor_of(&saved->spec);
    if (saved->spec.sparse) {
        sim_rows_check_saved(tensor, saved->step);
        return;
    }
    for (uint64_t chunk = 0; chunk < plan.tensors[tensor].layout.chunks; chunk++) {
        SIM_REQUIRE(store.chunks[tensor][chunk].written,
                    "a checkpoint lacks chunk %" PRIu64 " of tensor %u", chunk, tensor);
        sim_tag version = store.chunks[tensor][chunk].version;
        if (plan.rounds) {
            SIM_REQUIRE(version >> saved->step & 1, "a checkpoint has a chunk of another round");
        } else if (version && sim_is_async(tensor)) {
            sim_check_older(version, saved->step);
            sim_check_saved(tensor, chunk, version);
        } else if (version) {
            sim_check_version(tensor, chunk, version, saved->step, true);
            sim_check_saved_lr(version, saved->step, saved->hyper.lr);
        }
    }
    sim_check_saved_writes(tensor, saved->step, store.writes[tensor]);
}

static void note_commit(void)
{
    const gw_save_request *last = &store.committed_for;
    gw_save_request now = *GW_OWNER(sim_coordinator()->queue.requests.next, gw_save_request, link);
    now.id = now.member ? now.id << 16 | now.member->index : 0;
    SIM_REQUIRE(!now.id || now.id != last->id || now.incarnation != last->incarnation,
                "one request has made two checkpoints");
    memcpy(store.committed, store.staging, sizeof store.committed);
    store.committed_for = now;
}

static void commit(gw_coordinator_host *host, const char *directory, const char *staging,
                   const gw_manifest *manifest, uint64_t keep)
{
    (void)keep;
    if (host != &store.client->host)
        return;
    sim_trace("committing step %" PRIu64 " from %s to %s", manifest->step, staging, directory);
    manifest = sim_arrays_check_saved(manifest);
    for (size_t i = 0; i < manifest->tensor_count; i++)
        check_tensor(&manifest->tensors[i]);
    sim_iterations_check(manifest);
    tally.checkpoints++;
    sim_faults_consider_commit();
    finish_later(draw_outcome());
    if (store.client->outcome->status)
        return;
    note_commit();
    sim_iterations_note_commit(manifest, directory);
    sim_restore_keep(manifest);
}

static void discard(gw_coordinator_host *host, const char *staging)
{
    (void)staging;
    if (host == &store.client->host)
        finish_later(&succeeded);
}

static void recall(gw_coordinator_host *host, const char *directory, const char *staging,
                   uint64_t digest)
{
    bool found = strcmp(staging, store.committed) == 0;
    (void)host, (void)directory, (void)digest;
    tally.recalled_checkpoints += found;
    finish_later(found ? &succeeded : &disk_full);
}

void sim_storage_reset(void)
{
    memset(&store, 0, sizeof store);
}

gw_coordinator_host *sim_storage_open(sim_process *coordinator)
{
    store.client = SIM_NEW(client);
    store.client->host = (gw_coordinator_host){begin, commit, discard, recall, NULL};
    store.client->done = (sim_event){.run = on_done, .process = coordinator};
    return &store.client->host;
}
