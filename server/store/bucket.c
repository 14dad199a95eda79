#include "server/store/bucket.h"

#include "common/config/rules.h"
#include "common/math/finite.h"
#include "server/optim/rows.h"

enum { BURST = 64 };

void gw_buckets_init(gw_buckets *all, gw_store *store, const gw_spec *spec)
{
    const gw_options *options = &spec->options;
    *all = (gw_buckets){.store = store,
                        .format = gw_record_format_of(spec),
                        .options = options->sparse,
                        .first_state = gw_state_start(options, GW_PLANE_STATE0)};
}

void gw_buckets_free(gw_buckets *all)
{
    gw_buf_free(&all->scratch);
}

void gw_bucket_init(gw_bucket *bucket, gw_buckets *all)
{
    *bucket = (gw_bucket){.all = all};
    for (gw_record_set set = 0; set < GW_SET_COUNT; set++)
        gw_records_init(&bucket->sets[set], all->store, all->format.sizes[set]);
}

void gw_bucket_free(gw_bucket *bucket)
{
    for (gw_record_set set = 0; set < GW_SET_COUNT; set++) {
        bucket->all->counts[set] -= bucket->sets[set].count;
        gw_records_free(&bucket->sets[set]);
    }
}

/* ---- One record ---- */

static void *body_of(const gw_bucket *bucket, char *record)
{
    return record + bucket->all->format.body;
}

static uint32_t *age_of(char *record)
{
    return (uint32_t *)(void *)(record + sizeof(uint64_t));
}

static void stamp(const gw_bucket *bucket, char *record, uint64_t step)
{
    if (bucket->all->format.expire_after)
        *age_of(record) = (uint32_t)(step - bucket->idle);
}

/* The record with that number, or NULL if there is none or it means nothing any more. */
static inline char *living(const gw_bucket *bucket, gw_record_set set, uint32_t number,
                           uint64_t step)
{
    char *record = number == GW_NO_RECORD ? NULL : gw_record_at(&bucket->sets[set], number);
    if (!record || gw_record_expired(&bucket->all->format, record, step - bucket->idle))
        return NULL;
    return set == GW_SET_ROWS || *(uint32_t *)body_of(bucket, record) ? record : NULL;
}

static char *reuse_or_add(gw_bucket *bucket, gw_record_set set, uint32_t number, uint64_t id)
{
    if (number != GW_NO_RECORD)
        return gw_record_at(&bucket->sets[set], number);
    bucket->all->counts[set]++;
    return gw_records_add(&bucket->sets[set], id);
}

/* With no `values`, the row gets its seeded ones. */
static char *start_row(gw_bucket *bucket, uint32_t number, uint64_t id, const float *values,
                       uint64_t step)
{
    const gw_buckets *all = bucket->all;
    char *record = reuse_or_add(bucket, GW_SET_ROWS, number, id);
    float *row = body_of(bucket, record);
    if (values)
        gw_floats_copy(row, values, all->format.width);
    else
        gw_row_seed(&all->options, id, all->format.width, row);
    for (uint32_t i = 0; i < all->format.state; i++)
        row[all->format.width + i] = all->first_state;
    stamp(bucket, record, step);
    return record;
}

static uint32_t steps_counted(const gw_bucket *bucket, uint32_t candidate, uint64_t step)
{
    char *record = living(bucket, GW_SET_CANDIDATES, candidate, step);
    return record ? *(uint32_t *)body_of(bucket, record) : 0;
}

static bool selective(const gw_bucket *bucket)
{
    return bucket->all->options.admit_after > 1;
}

/* Counts one more step for an id that has no row, and says whether it has now earned one. */
static bool admit(gw_bucket *bucket, uint32_t candidate, uint64_t id, uint64_t step)
{
    uint32_t count = steps_counted(bucket, candidate, step) + 1;
    bool earned = count >= bucket->all->options.admit_after;
    char *record = reuse_or_add(bucket, GW_SET_CANDIDATES, candidate, id);
    *(uint32_t *)body_of(bucket, record) = earned ? 0 : count;
    stamp(bucket, record, step + 1);
    return earned;
}

/* ---- Reclaiming ---- */

/* Frees expired records, resuming where it last stopped, until it has passed `looks` live ones. */
static void reclaim(gw_bucket *bucket, gw_record_set set, uint64_t looks, uint64_t step)
{
    gw_records *records = &bucket->sets[set];
    uint32_t *hand = &bucket->hands[set];
    if (!looks || gw_records_held(records))
        return;
    for (looks = GW_MIN(looks, (uint64_t)records->count); looks && records->count;) {
        *hand = *hand < records->count ? *hand : 0;
        if (living(bucket, set, *hand, step)) {
            ++*hand;
            looks--;
        } else {
            gw_records_remove(records, *hand);
            bucket->all->counts[set]--;
        }
    }
}

void gw_bucket_reclaim(gw_bucket *bucket, uint64_t step)
{
    for (gw_record_set set = 0; set < GW_SET_COUNT; set++) {
        bucket->hands[set] = 0;
        reclaim(bucket, set, UINT64_MAX, step);
    }
}

/* At this pace a record is freed within about expire_after steps of expiring. */
static void reclaim_some(gw_bucket *bucket, size_t pushed, uint64_t step)
{
    uint32_t period = bucket->all->format.expire_after;
    for (gw_record_set set = 0; set < GW_SET_COUNT; set++) {
        uint64_t looks = period ? gw_div_up(bucket->sets[set].count, period) : 0;
        reclaim(bucket, set, looks + (set == GW_SET_CANDIDATES ? pushed : 0), step);
    }
}

/* ---- Steps ---- */

static uint64_t cost_of_id(const gw_bucket *bucket, uint64_t id, uint64_t step, bool writing)
{
    uint32_t row, candidate;
    gw_records_find(&bucket->sets[GW_SET_ROWS], &id, 1, &row);
    if (living(bucket, GW_SET_ROWS, row, step))
        return 0;
    gw_records_find(&bucket->sets[GW_SET_CANDIDATES], &id, 1, &candidate);
    if (writing || steps_counted(bucket, candidate, step) + 1 >= bucket->all->options.admit_after)
        return row == GW_NO_RECORD ? gw_record_cost(bucket->all, GW_SET_ROWS) : 0;
    return candidate == GW_NO_RECORD ? gw_record_cost(bucket->all, GW_SET_CANDIDATES) : 0;
}

size_t gw_bucket_fit(const gw_bucket *bucket, gw_row_list *list, uint64_t step, bool writing,
                     uint64_t room)
{
    size_t width = bucket->all->format.width, offered = list->count;
    if (room >= offered * gw_record_cost(bucket->all, GW_SET_ROWS))
        return 0;
    list->count = 0;
    for (size_t i = 0; i < offered; i++) {
        uint64_t cost = cost_of_id(bucket, list->ids[i], step, writing);
        if (cost > room)
            continue;
        room -= cost;
        list->ids[list->count] = list->ids[i];
        memmove(list->rows + list->count++ * width, list->rows + i * width, width * sizeof(float));
    }
    return offered - list->count;
}

static gw_status own_all(gw_records *records, const uint32_t *numbers, size_t count, bool patient,
                         gw_error *err)
{
    for (size_t i = 0, end = gw_records_held(records) ? count : 0; i < end; i++)
        if (numbers[i] != GW_NO_RECORD && gw_records_own(records, numbers[i], patient, err))
            return err->status;
    return GW_OK;
}

/*
 * Does all that can fail before a change. Returns the numbers of the ids' rows and after those, if
 * the bucket is selective, of their candidates; or NULL.
 */
static const uint32_t *prepare(gw_bucket *bucket, const gw_row_list *list, uint64_t step,
                               bool writing, gw_error *err)
{
    gw_buckets *all = bucket->all;
    gw_records *rows = &bucket->sets[GW_SET_ROWS], *candidates = &bucket->sets[GW_SET_CANDIDATES];
    size_t count = list->count;
    if (!gw_buf_reserve(&all->scratch, 2 * count * sizeof(uint32_t))) {
        gw_error_set(err, GW_ERR_LIMIT, "out of memory");
        return NULL;
    }
    uint32_t *numbers = (uint32_t *)(void *)all->scratch.data, *counted = numbers + count;
    size_t new_rows = gw_records_find(rows, list->ids, count, numbers), new_candidates = 0;
    if (selective(bucket))
        gw_records_find(candidates, list->ids, count, counted);
    for (size_t i = 0; selective(bucket) && !writing && i < count; i++) {
        if (living(bucket, GW_SET_ROWS, numbers[i], step))
            continue;
        new_candidates += counted[i] == GW_NO_RECORD;
        new_rows -= numbers[i] == GW_NO_RECORD &&
                    steps_counted(bucket, counted[i], step) + 1 < all->options.admit_after;
    }
    if (own_all(rows, numbers, count, !writing, err) ||
        gw_records_reserve(rows, new_rows, !writing, err) ||
        (selective(bucket) && (own_all(candidates, counted, count, !writing, err) ||
                               gw_records_reserve(candidates, new_candidates, !writing, err))))
        return NULL;
    return numbers;
}

static void update(gw_bucket *bucket, const gw_row_list *means, const uint32_t *numbers,
                   const gw_row_optimizer *rule, uint64_t step)
{
    for (size_t i = 0; i < means->count; i++) {
        char *record = living(bucket, GW_SET_ROWS, numbers[i], step);
        if (!record && selective(bucket) &&
            !admit(bucket, numbers[means->count + i], means->ids[i], step))
            continue;
        if (!record)
            record = start_row(bucket, numbers[i], means->ids[i], NULL, step);
        bucket->overflowed |=
            !rule->update(rule, means->rows + i * rule->width, body_of(bucket, record));
        stamp(bucket, record, step + 1);
    }
}

gw_status gw_bucket_apply(gw_bucket *bucket, const gw_row_list *means, const gw_options *options,
                          uint64_t step, uint64_t updates, gw_error *err)
{
    if (means->count) {
        const uint32_t *numbers = prepare(bucket, means, step, false, err);
        if (!numbers)
            return err->status;
        gw_row_optimizer rule =
            gw_row_optimizer_for(options, bucket->all->format.width, step, updates);
        update(bucket, means, numbers, &rule, step);
    }
    if (bucket->all->format.expire_after || selective(bucket))
        reclaim_some(bucket, means->count, step + 1);
    return GW_OK;
}

bool gw_bucket_find_overflow(gw_bucket *bucket, uint64_t step, uint64_t *id)
{
    size_t floats = bucket->all->format.width + bucket->all->format.state;
    for (uint32_t i = 0; bucket->overflowed && i < bucket->sets[GW_SET_ROWS].count; i++) {
        char *record = living(bucket, GW_SET_ROWS, i, step);
        if (record && gw_find_nonfinite(GW_F32, GW_F32, body_of(bucket, record), floats) < floats) {
            *id = gw_record_id(record);
            return true;
        }
    }
    return bucket->overflowed = false;
}

gw_status gw_bucket_write(gw_bucket *bucket, const gw_row_list *values, uint64_t step,
                          gw_error *err)
{
    size_t count = values->count, width = bucket->all->format.width;
    const uint32_t *numbers = count ? prepare(bucket, values, step, true, err) : NULL;
    if (!numbers)
        return count ? err->status : GW_OK;
    for (size_t i = 0; i < count; i++) {
        start_row(bucket, numbers[i], values->ids[i], values->rows + i * width, step);
        char *candidate =
            selective(bucket) ? living(bucket, GW_SET_CANDIDATES, numbers[count + i], step) : NULL;
        if (candidate)
            *(uint32_t *)body_of(bucket, candidate) = 0;
    }
    return GW_OK;
}

/* ---- Lookups ---- */

/*
 * Creates a row for a lookup, or returns false if there is no room. While the store's quota is
 * full, it leaves the row for a push to create.
 */
static bool create(gw_bucket *bucket, uint32_t number, uint64_t id, const float *values,
                   uint64_t step, uint64_t *most)
{
    gw_records *rows = &bucket->sets[GW_SET_ROWS];
    bool missing = number == GW_NO_RECORD;
    gw_error err;
    if (missing && !*most)
        return false;
    if (missing ? gw_records_reserve(rows, 1, true, &err)
                : gw_records_own(rows, number, true, &err))
        return err.status == GW_ERR_BUSY;
    *most -= missing;
    start_row(bucket, number, id, values, step);
    return true;
}

size_t gw_bucket_read(gw_bucket *bucket, const gw_row_list *list, uint64_t step, uint64_t most)
{
    uint32_t width = bucket->all->format.width, numbers[BURST];
    size_t left = 0;
    bool creates = most;
    for (size_t first = 0; first < list->count; first += BURST) {
        size_t count = GW_MIN(list->count - first, (size_t)BURST);
        const uint64_t *ids = list->ids + first;
        gw_records_find(&bucket->sets[GW_SET_ROWS], ids, count, numbers);
        for (size_t i = 0; i < count; i++) {
            char *record = living(bucket, GW_SET_ROWS, numbers[i], step);
            float *out = list->rows + (first + i) * width;
            if (record) {
                gw_floats_copy(out, body_of(bucket, record), width);
                continue;
            }
            gw_row_seed(&bucket->all->options, ids[i], width, out);
            left += creates ? !create(bucket, numbers[i], ids[i], out, step, &most)
                            : numbers[i] == GW_NO_RECORD;
        }
    }
    return left;
}

uint64_t gw_bucket_count(const gw_bucket *bucket, uint64_t step)
{
    uint32_t stored = bucket->sets[GW_SET_ROWS].count, count = stored;
    for (uint32_t i = 0; bucket->all->format.expire_after && i < stored; i++)
        count -= !living(bucket, GW_SET_ROWS, i, step);
    return count;
}

/* ---- Images ---- */

bool gw_bucket_hold(gw_bucket *bucket, uint64_t step, gw_bucket_image *image)
{
    *image = (gw_bucket_image){.step = step - bucket->idle};
    for (gw_record_set set = 0; set < GW_SET_COUNT; set++) {
        if (!gw_records_hold(&bucket->sets[set], &image->sets[set])) {
            gw_bucket_release(bucket->all->store, image);
            return false;
        }
    }
    return true;
}

void gw_bucket_release(gw_store *store, gw_bucket_image *image)
{
    for (gw_record_set set = 0; set < GW_SET_COUNT; set++)
        gw_records_release(store, &image->sets[set]);
}

gw_status gw_bucket_load(gw_bucket *bucket, gw_record_set set, gw_bytes records, uint64_t total,
                         uint64_t later, gw_error *err)
{
    gw_records *own = &bucket->sets[set];
    uint64_t count = records.size / own->size;
    if (records.size % own->size)
        return gw_fail(err, GW_ERR_INVALID, "%u bytes are not whole records", records.size);
    if (gw_records_reserve(own, own->count ? count : GW_MAX(count, total), false, err))
        return err->status;
    for (const char *from = records.data; count--; from += own->size) {
        char *record = reuse_or_add(bucket, set, GW_NO_RECORD, gw_record_id(from));
        memcpy(record, from, own->size);
        if (bucket->all->format.expire_after)
            *age_of(record) += (uint32_t)later;
    }
    return GW_OK;
}
