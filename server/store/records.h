/*
 * Records of one size that start with a 64-bit id. They lie without gaps in pages, which are blocks
 * and so can be held. The index that finds them by id is made from the pages, and is never held.
 */
#ifndef GW_SERVER_STORE_RECORDS_H
#define GW_SERVER_STORE_RECORDS_H

#include "common/proto/sparse.h"
#include "server/store/blocks.h"

#define GW_NO_RECORD UINT32_MAX

/*
 * The bytes that a record is charged for the index, which really takes from half to about all that.
 */
enum { GW_INDEX_BYTES = 12 };

typedef struct gw_page {
    char *data; /* the block's, kept here to save a load */
    gw_block *block;
} gw_page;

typedef struct gw_records {
    uint32_t *slots; /* of the index, `mask` + 1 of them */
    gw_page *pages;
    uint32_t mask, size, per_page, count;
    uint32_t room;   /* the number of records that fit in the pages */
    uint32_t filled; /* slots in use, counting the tombstones of removed records */
    uint32_t page_count;
    bool held; /* some page may be held */
    gw_block *index;
    gw_store *store;
} gw_records;

/* The records as they were at one moment. Any thread may read the pages. */
typedef struct gw_held_records {
    uint64_t count;
    size_t page_count;
    gw_bytes *pages; /* whole records */
    gw_block **holds;
} gw_held_records;

void gw_records_init(gw_records *records, gw_store *store, uint32_t size);
void gw_records_free(gw_records *records);

static inline char *gw_record_at(const gw_records *records, uint32_t number)
{
    return records->pages[number / records->per_page].data +
           (size_t)(number % records->per_page) * records->size;
}

/* Writes each id's number or GW_NO_RECORD, and returns how many are missing. */
size_t gw_records_find(const gw_records *records, const uint64_t *ids, size_t count,
                       uint32_t *numbers);

/*
 * Makes room for this many calls of gw_records_add(). Records may move, but keep their numbers.
 * `patient` is as for gw_records_own().
 */
gw_status gw_records_reserve(gw_records *records, uint64_t more, bool patient, gw_error *err);

/* Adds an id that is missing. The caller fills in the rest of the record. */
char *gw_records_add(gw_records *records, uint64_t id);

/* Whether any page is held. No record may then be removed, or changed before gw_records_own(). */
bool gw_records_held(gw_records *records);

/*
 * Makes a record writable, by copying its page if that is held. With `patient`, it returns
 * GW_ERR_BUSY if the store has no room for the copy.
 */
gw_status gw_records_own(gw_records *records, uint32_t number, bool patient, gw_error *err);

/* Removes a record. The last record takes over its number. */
void gw_records_remove(gw_records *records, uint32_t number);

/* Holds every page, so that `held` stays as it is. Returns false if memory ran out. */
bool gw_records_hold(gw_records *records, gw_held_records *held);

/* Ends the holds, and zeroes `held`. It may be zeroed already. */
void gw_records_release(gw_store *store, gw_held_records *held);

#endif
