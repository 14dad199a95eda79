#include "server/engine/core/memory.h"

#include <string.h>

#include "common/proto/sparse.h"
#include "server/engine/core/context.h"

enum { COPY_AHEAD = 4 << 20, LEAST_TOLERANCE = 8 << 20 };

/* Counts the job's servers that have this one's host in their address, itself included. */
static uint32_t servers_alongside(const gw_engine *engine)
{
    const char *own = engine->view.servers[engine->config.server].address;
    const char *colon = strrchr(own, ':');
    size_t length = colon ? (size_t)(colon - own) + 1 : GW_ADDRESS_BYTES;
    uint32_t count = 0;
    for (uint32_t i = 0; i < engine->view.server_count; i++)
        count += engine->view.servers[i].state != GW_GONE &&
                 strncmp(engine->view.servers[i].address, own, length) == 0;
    return count;
}

static uint64_t total_with(const gw_engine *engine, uint64_t blocks, bool copy)
{
    return blocks + (copy ? GW_MIN(blocks, engine->store.quota) : 0) + engine->memory.batch_bytes +
           engine->memory.bookkeeping +
           engine->config.buffer_count * engine->config.settings->job.chunk_size;
}

static gw_status check_max_memory(const gw_engine *engine, uint64_t total, gw_error *err)
{
    const gw_settings *settings = engine->config.settings;
    if (!settings->server.max_memory ||
        total <= settings->server.max_memory / settings->server.engines)
        return GW_OK;
    return gw_fail(err, GW_ERR_LIMIT,
                   "the server would hold %s, and has max_memory=%s; raise that, or add servers",
                   gw_size_text(total * settings->server.engines).text,
                   gw_size_text(settings->server.max_memory).text);
}

static gw_status check_host(const gw_engine *engine, uint64_t total, gw_error *err)
{
    return engine->store.heap->afford(engine->store.heap, total, servers_alongside(engine), err);
}

gw_status gw_engine_afford(const gw_engine *engine, uint64_t bytes, bool copy, gw_error *err)
{
    uint64_t total = total_with(engine, engine->store.owned_bytes + bytes, copy);
    return check_max_memory(engine, total, err) ? err->status : check_host(engine, total, err);
}

/*
 * A table grows by whole pages and by doubling its indexes, and a backup takes whatever its owner
 * sends, so a full table ends somewhat above the limit. Its own records alone never do. A restored
 * table therefore counts only those against max_memory, and the rest, its overhead, is left out.
 * The host's limits are real, so they excuse only as much as one bucket's last growth can take.
 */
gw_status gw_engine_admit(const gw_engine *engine, uint64_t bytes, uint64_t bookkeeping,
                          gw_error *err)
{
    uint64_t blocks = engine->store.owned_bytes + bytes;
    uint64_t overhead = GW_MIN(engine->memory.restored_overhead, engine->store.owned_bytes);
    uint64_t tolerance =
        LEAST_TOLERANCE / engine->config.settings->server.engines + blocks / GW_BUCKETS;
    uint64_t counted = total_with(engine, blocks - overhead, engine->memory.saving);
    uint64_t needed =
        total_with(engine, blocks - GW_MIN(overhead, tolerance), engine->memory.saving);
    if (check_max_memory(engine, counted + bookkeeping, err))
        return err->status;
    return check_host(engine, needed + bookkeeping, err);
}

/*
 * Asking the host is slow, so this asks for `wanted` more bytes and as much of `spare` as it can
 * get. Returns the bytes that were granted, or 0.
 */
static uint64_t ask_ahead(const gw_engine *engine, uint64_t wanted, uint64_t spare, bool copy,
                          gw_error *why)
{
    for (; gw_engine_afford(engine, wanted + spare, copy, why); spare /= 16)
        if (spare < wanted || !spare)
            return 0;
    return wanted + spare;
}

uint64_t gw_engine_room(gw_engine *engine, uint64_t wanted, gw_error *why)
{
    uint64_t used = engine->store.owned_bytes + engine->memory.batch_bytes;
    if (wanted && used + wanted > engine->memory.afforded) {
        uint64_t granted =
            ask_ahead(engine, wanted, used / 16 + (1 << 20), engine->memory.saving, why);
        engine->memory.afforded = granted ? used + granted : engine->memory.afforded;
    }
    return engine->memory.afforded - GW_MIN(engine->memory.afforded, used);
}

/* Other processes take and free memory, so an answer, yes or no, stands for only a second. */
bool gw_engine_may_copy(gw_engine *engine, uint64_t bytes)
{
    gw_save_room *room = &engine->memory.save_room;
    uint64_t used = engine->store.owned_bytes + engine->memory.batch_bytes;
    uint64_t wanted = engine->store.retired_bytes + bytes;
    if (!engine->saves.snapshot || !wanted)
        return true;
    if (*engine->config.now >= room->until)
        *room = (gw_save_room){.until = *engine->config.now + GW_SECOND};
    if (used + wanted > room->afforded && !room->refused) {
        gw_error ignored;
        uint64_t granted = ask_ahead(engine, wanted, wanted / 4 + COPY_AHEAD, false, &ignored);
        if (!granted && !gw_engine_afford(engine, wanted, false, &ignored))
            granted = wanted;
        room->afforded = granted ? used + granted : room->afforded;
        room->refused = !granted;
    }
    return used + wanted <= room->afforded;
}
