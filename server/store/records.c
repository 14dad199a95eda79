/*
 * The index is an open hash table of 32-bit slots. A slot has 1 + the record's number in the bits
 * of the mask, and more of the hash in the rest, so that a lookup seldom reads a wrong record.
 */
#include "server/store/records.h"

#include <stdlib.h>

enum { PAGE_BYTES = 128 << 10, FIRST_RECORDS = 4, MOST_SLOTS = 1 << 29 };
enum { CACHE_LINE = 64, PREFETCHED_BYTES = 256, BURST = 64 };

void gw_records_init(gw_records *records, gw_store *store, uint32_t size)
{
    *records =
        (gw_records){.store = store, .size = size, .per_page = GW_MAX(PAGE_BYTES / size, 1U)};
}

void gw_records_free(gw_records *records)
{
    for (uint32_t i = 0; i < records->page_count; i++)
        gw_block_retire(records->store, records->pages[i].block);
    gw_block_retire(records->store, records->index);
    free(records->pages);
    gw_records_init(records, records->store, records->size);
}

/* ---- The index ---- */

static uint32_t tag_of(const gw_records *records, uint64_t hash)
{
    return (uint32_t)(hash >> 24) & ~records->mask;
}

/* The first slot from `at` on that is empty, or has a record with the tag. */
static uint32_t probe(const gw_records *records, uint32_t at, uint32_t tag)
{
    uint32_t mask = records->mask;
    for (;; at++) {
        uint32_t slot = records->slots[at & mask];
        if (!slot || (slot ^ tag) - 1 < mask)
            return at & mask;
    }
}

static uint32_t number_in(const gw_records *records, uint32_t at)
{
    return (records->slots[at] & records->mask) - 1; /* an empty slot gives GW_NO_RECORD */
}

/* The id's slot, or an empty one. */
static uint32_t locate(const gw_records *records, uint64_t id, uint64_t hash)
{
    for (uint32_t at = (uint32_t)hash;; at++) {
        at = probe(records, at, tag_of(records, hash));
        if (!records->slots[at] ||
            gw_record_id(gw_record_at(records, number_in(records, at))) == id)
            return at;
    }
}

static void enter(gw_records *records, uint64_t hash, uint32_t number)
{
    uint32_t mask = records->mask, at = (uint32_t)hash & mask;
    while (records->slots[at] & mask)
        at = (at + 1) & mask;
    records->filled += !records->slots[at];
    records->slots[at] = tag_of(records, hash) | (number + 1);
}

/* gcc drops a call that only prefetches, unless it has been inlined first. */
__attribute__((always_inline)) static inline void prefetch_record(const gw_records *records,
                                                                  const char *record)
{
    uint32_t bytes = GW_MIN(records->size, (uint32_t)PREFETCHED_BYTES);
    for (uint32_t at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch(record + at);
    __builtin_prefetch(record + bytes - 1);
}

/* Finds a few ids in three passes, so that the cache misses of each pass overlap. */
static size_t find_burst(const gw_records *records, const uint64_t *ids, size_t count,
                         uint32_t *numbers)
{
    uint64_t hashes[BURST];
    const char *likely[BURST];
    size_t missing = 0;
    for (size_t i = 0; i < count; i++) {
        hashes[i] = gw_id_hash(ids[i]);
        __builtin_prefetch(&records->slots[hashes[i] & records->mask]);
    }
    for (size_t i = 0; i < count; i++) {
        uint32_t at = probe(records, (uint32_t)hashes[i], tag_of(records, hashes[i]));
        numbers[i] = number_in(records, at);
        likely[i] = numbers[i] == GW_NO_RECORD ? NULL : gw_record_at(records, numbers[i]);
        if (likely[i])
            prefetch_record(records, likely[i]);
    }
    for (size_t i = 0; i < count; i++) {
        if (likely[i] && gw_record_id(likely[i]) != ids[i])
            numbers[i] = number_in(records, locate(records, ids[i], hashes[i]));
        missing += numbers[i] == GW_NO_RECORD;
    }
    return missing;
}

size_t gw_records_find(const gw_records *records, const uint64_t *ids, size_t count,
                       uint32_t *numbers)
{
    size_t missing = records->count ? 0 : count;
    for (size_t i = 0; i < missing; i++)
        numbers[i] = GW_NO_RECORD;
    for (size_t at = 0; at < count && records->count; at += BURST)
        missing += find_burst(records, ids + at, GW_MIN(count - at, (size_t)BURST), numbers + at);
    return missing;
}

/*
 * Rebuilds the index. If tombstones had filled the old one, the new one gets room for more of them.
 */
static gw_status make_index(gw_records *records, uint64_t wanted, gw_error *err)
{
    uint64_t slots = 16, eighths = records->filled > records->count ? 5 : 6;
    while (slots / 8 * eighths < wanted)
        slots *= 2;
    if (slots > MOST_SLOTS)
        return gw_fail(err, GW_ERR_LIMIT, "a bucket cannot hold so many rows");
    gw_block *index =
        gw_block_new(records->store, (uint32_t)(slots * sizeof(uint32_t)), false, err);
    if (!index)
        return err->status;
    gw_block_retire(records->store, records->index);
    records->index = index;
    records->slots = memset(index->span.data, 0, index->bytes);
    records->mask = (uint32_t)slots - 1;
    records->filled = 0;
    for (uint32_t first = 0; first < records->count; first += BURST) {
        uint32_t count = GW_MIN(records->count - first, (uint32_t)BURST);
        uint64_t hashes[BURST];
        for (uint32_t i = 0; i < count; i++) {
            hashes[i] = gw_id_hash(gw_record_id(gw_record_at(records, first + i)));
            __builtin_prefetch(&records->slots[hashes[i] & records->mask]);
        }
        for (uint32_t i = 0; i < count; i++)
            enter(records, hashes[i], first + i);
    }
    return GW_OK;
}

/* ---- Pages ---- */

static uint32_t bytes_in_page(const gw_records *records, uint32_t page)
{
    uint32_t before = GW_MIN(page * records->per_page, records->count);
    return GW_MIN(records->count - before, records->per_page) * records->size;
}

static gw_status replace_page(gw_records *records, uint32_t number, uint32_t bytes, gw_error *err)
{
    gw_page *page = &records->pages[number];
    gw_block *block = gw_block_new(records->store, bytes, false, err);
    if (!block)
        return err->status;
    if (page->block)
        memcpy(block->span.data, page->data, bytes_in_page(records, number));
    gw_block_retire(records->store, page->block);
    *page = (gw_page){block->span.data, block};
    return GW_OK;
}

/* The first page grows by doubling, so that a small table stays small. */
static gw_status add_room(gw_records *records, uint64_t wanted, gw_error *err)
{
    uint32_t number = records->room / records->per_page, holds = records->per_page;
    if (!number)
        holds = (uint32_t)GW_MIN(
            holds, GW_MAX(wanted, (uint64_t)GW_MAX(2 * records->room, (uint32_t)FIRST_RECORDS)));
    if (number == records->page_count) {
        gw_page *pages = realloc(records->pages, (number + 1) * sizeof *pages);
        if (!pages)
            return gw_fail(err, GW_ERR_LIMIT, "out of memory");
        records->pages = pages;
        pages[number] = (gw_page){0};
    }
    if (replace_page(records, number, holds * records->size, err))
        return err->status;
    records->page_count = number + 1;
    records->room = number * records->per_page + holds;
    return GW_OK;
}

gw_status gw_records_reserve(gw_records *records, uint64_t more, bool patient, gw_error *err)
{
    uint64_t wanted = records->count + more;
    bool first_page_grows = records->room && records->room < GW_MIN(wanted, records->per_page);
    if (first_page_grows && gw_records_own(records, 0, patient, err))
        return err->status;
    if (more && records->filled + more > (records->mask + UINT64_C(1)) / 4 * 3 &&
        make_index(records, wanted, err))
        return err->status;
    while (records->room < wanted)
        if (add_room(records, wanted, err))
            return err->status;
    return GW_OK;
}

/* A held page may be added to, since its holders read only the records that it had then. */
char *gw_records_add(gw_records *records, uint64_t id)
{
    GW_ASSERT(records->count < records->room && records->filled < records->mask);
    enter(records, gw_id_hash(id), records->count);
    return memcpy(gw_record_at(records, records->count++), &id, sizeof id);
}

static uint32_t *slot_of(const gw_records *records, uint32_t number)
{
    uint32_t at = (uint32_t)gw_id_hash(gw_record_id(gw_record_at(records, number))) & records->mask;
    while (number_in(records, at) != number)
        at = (at + 1) & records->mask;
    return &records->slots[at];
}

void gw_records_remove(gw_records *records, uint32_t number)
{
    uint32_t last = records->count - 1;
    GW_ASSERT(number < records->count && !records->held);
    *slot_of(records, number) = ~records->mask; /* a tombstone, which a search goes on past */
    if (number != last) {
        uint32_t *moved = slot_of(records, last);
        *moved = (*moved & ~records->mask) | (number + 1);
        memcpy(gw_record_at(records, number), gw_record_at(records, last), records->size);
    }
    records->count = last;
    if (records->room - records->count < 2 * records->per_page)
        return;
    gw_block_retire(records->store, records->pages[--records->page_count].block);
    records->room -= records->per_page;
}

/* ---- Holds ---- */

bool gw_records_held(gw_records *records)
{
    for (uint32_t i = 0; records->held && i < records->page_count; i++)
        if (records->pages[i].block->holds)
            return true;
    return records->held = false;
}

gw_status gw_records_own(gw_records *records, uint32_t number, bool patient, gw_error *err)
{
    if (!records->held)
        return GW_OK;
    const gw_block *block = records->pages[number / records->per_page].block;
    if (!block->holds)
        return GW_OK;
    if (patient && !gw_store_has_room(records->store, block->bytes))
        return gw_fail(err, GW_ERR_BUSY, "held versions fill the budget");
    gw_store_open_reserve(records->store);
    gw_status status = replace_page(records, number / records->per_page, block->bytes, err);
    return status && patient ? gw_fail(err, GW_ERR_BUSY, "held versions fill the memory") : status;
}

bool gw_records_hold(gw_records *records, gw_held_records *held)
{
    size_t count = gw_div_up(records->count, records->per_page);
    *held = (gw_held_records){.count = records->count,
                              .pages = calloc(count + 1, sizeof(gw_bytes)),
                              .holds = calloc(count + 1, sizeof(gw_block *))};
    if (!held->pages || !held->holds) {
        gw_records_release(records->store, held);
        return false;
    }
    for (uint32_t i = 0; i < count; i++) {
        held->pages[i] = (gw_bytes){records->pages[i].data, bytes_in_page(records, i)};
        held->holds[i] = gw_block_hold(records->pages[i].block);
    }
    held->page_count = count;
    records->held = true;
    return true;
}

void gw_records_release(gw_store *store, gw_held_records *held)
{
    for (size_t i = 0; i < held->page_count; i++)
        gw_block_release(store, &held->holds[i]);
    free(held->pages);
    free(held->holds);
    *held = (gw_held_records){0};
}
