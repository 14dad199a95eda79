/* Sparse tables: which bucket has an id, how a row is stored, and how a batch of rows travels. */
#ifndef GW_COMMON_PROTO_SPARSE_H
#define GW_COMMON_PROTO_SPARSE_H

#include "common/base/list.h"
#include "common/base/random.h"
#include "common/config/spec.h"

/* Buckets are placed like a tensor's chunks. Checkpoints depend on their number and on the hash. */
enum { GW_BUCKETS = 256 };

#define GW_MAX_BATCH_BYTES (UINT64_C(1) << 30)

static inline uint64_t gw_id_hash(uint64_t id)
{
    return gw_mix(id);
}

static inline uint32_t gw_hash_bucket(uint64_t hash)
{
    return (uint32_t)(hash >> 56);
}

static inline uint32_t gw_table_width(const gw_spec *spec)
{
    return (uint32_t)spec->shape[0];
}

/* ---- Records ---- */

/* A bucket keeps rows, and candidates: ids that have not yet been pushed admit_after times. */
typedef enum { GW_SET_ROWS, GW_SET_CANDIDATES, GW_SET_COUNT } gw_record_set;

/*
 * A record is its 64-bit id; then, with expire_after, the low 32 bits of the number of steps that
 * had closed when it was last pushed; then its body. A row's body is its values and then its
 * optimizer state, in fp32. A candidate's is a 32-bit count of steps, 0 once it is admitted.
 */
typedef struct gw_record_format {
    uint32_t width, state; /* numbers of floats in a row's values and in its optimizer state */
    uint32_t body;         /* the offset of the body within a record */
    uint32_t sizes[GW_SET_COUNT];
    uint32_t expire_after;
} gw_record_format;

gw_record_format gw_record_format_of(const gw_spec *spec);

static inline uint64_t gw_record_id(const char *record)
{
    uint64_t id;
    memcpy(&id, record, sizeof id);
    return id;
}

/* A record that has expired counts as absent, whether or not its memory has been reclaimed. */
static inline bool gw_record_expired(const gw_record_format *format, const char *record,
                                     uint64_t step)
{
    uint32_t pushed;
    if (!format->expire_after)
        return false;
    memcpy(&pushed, record + sizeof(uint64_t), sizeof pushed);
    return (uint32_t)step - pushed >= format->expire_after;
}

/* ---- Batches ---- */

/* What a ROWS message asks for. */
typedef enum { GW_ROWS_PULL, GW_ROWS_PEEK, GW_ROWS_WRITE, GW_ROWS_COUNT } gw_rows_verb;

/*
 * The size of a batch: its distinct ids, sorted by bucket, and then `width` floats for each. A
 * lookup has only the ids, and so a width of 0.
 */
static inline uint64_t gw_batch_bytes(uint64_t count, uint32_t width)
{
    return count * (sizeof(uint64_t) + width * sizeof(float));
}

static inline bool gw_batch_fits(uint64_t count, uint32_t width)
{
    return count <= GW_MAX_BATCH_BYTES / gw_batch_bytes(1, width);
}

/* The answer to a lookup comes in fragments of this many rows. */
static inline uint32_t gw_fragment_rows(uint32_t chunk_elements, uint32_t width)
{
    return GW_MAX(chunk_elements / width, 1U);
}

/* How many parts of size `each` it takes to hold `amount`. */
static inline uint32_t gw_div_up(uint64_t amount, uint64_t each)
{
    return (uint32_t)((amount + each - 1) / each);
}

/* ---- Short runs of floats, for which a call costs more than the work ---- */

typedef float gw_quad __attribute__((vector_size(16), aligned(4), may_alias));

static inline void gw_floats_copy(float *to, const float *from, uint32_t count)
{
    uint32_t i = 0;
    for (; i + 4 <= count; i += 4)
        *(gw_quad *)(to + i) = *(const gw_quad *)(from + i);
    for (; i < count; i++)
        to[i] = from[i];
}

static inline void gw_floats_add(float *to, const float *from, uint32_t count)
{
    uint32_t i = 0;
    for (; i + 4 <= count; i += 4)
        *(gw_quad *)(to + i) += *(const gw_quad *)(from + i);
    for (; i < count; i++)
        to[i] += from[i];
}

/* ---- Finding repeated ids ---- */

/*
 * A hash table that numbers ids from 0, in the order in which it first sees them. A zeroed one is
 * empty.
 */
typedef struct gw_distinct {
    uint64_t *ids; /* by number */
    uint32_t *slots;
    uint32_t count, mask;
    size_t capacity;
} gw_distinct;

/* Forgets everything, and makes room for `most` ids. False if memory ran out. */
bool gw_distinct_reset(gw_distinct *distinct, size_t most);
void gw_distinct_free(gw_distinct *distinct);

/* Writes the number of each id. */
void gw_distinct_number(gw_distinct *distinct, const uint64_t *ids, size_t count,
                        uint32_t *numbers);

#endif
