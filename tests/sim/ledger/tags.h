/*
 * The ledger is the simulator's record of what every dense tensor should hold. In place of a
 * number, each element holds its own index and a tag. The tag names a sim_record: initial values, a
 * gradient, a partial sum, a version or a write. Records refer to the records that they were made
 * from, so any chunk that is read shows which pushes are in it.
 */
#ifndef GW_TESTS_SIM_LEDGER_TAGS_H
#define GW_TESTS_SIM_LEDGER_TAGS_H

#include "common/proto/wire.h"

typedef uint32_t sim_tag; /* an index into sim_records, where 0 means none */

#define SIM_NO_NAN UINT64_MAX

enum { SIM_MAX_CHUNKS = 64 }; /* in one tensor */

/* What gw_write_state() can write: the values, the momentum, or the count of updates. */
typedef enum { SIM_VALUES, SIM_STATE, SIM_COUNT, SIM_PARTS } sim_part;

/* One write to each part. */
typedef struct sim_writes {
    sim_tag of[SIM_PARTS];
} sim_writes;

/* Whether a push counts. That is unknown if it never ended, or was late in only some chunks. */
typedef enum { SIM_UNKNOWN, SIM_COUNTED, SIM_ABORTED } sim_fate;

typedef enum {
    SIM_INITIAL_VALUES,
    SIM_GRADIENT,
    SIM_NULL_GRADIENT, /* a push with a weight and no data */
    SIM_PARTIAL_SUM,
    SIM_VERSION, /* one chunk after one update */
    SIM_WRITE
} sim_record_kind;

typedef struct sim_record {
    sim_record_kind kind;
    uint32_t tensor;
    uint32_t rank;   /* of a gradient, or of the last summand of a sum */
    sim_tag rest;    /* of a sum, its earlier terms; of a version, the version before */
    sim_tag summand; /* the last gradient in a sum, or in a version's sum */
    sim_tag twin;    /* of a sum, the version that it has led to; of a version, its sum */
    float weight;    /* of a gradient; of a confirmed version, what NULL gradients added */
    uint64_t step;   /* GW_NO_STEP until a gradient is known to have one */
    double lr; /* of a version, or what a gradient's trainer asked for; 0 if it has not said */

    /* Gradients. */
    uint64_t nan_at;  /* the index of an element, or SIM_NO_NAN */
    uint64_t counted; /* a bit for each chunk that has it */
    sim_fate fate;

    /* Versions. */
    uint64_t updates;  /* its own included */
    sim_writes writes; /* the latest that went into it */
    bool lost_a_write; /* it was last computed from data that a finished write had replaced */
    bool tentative;    /* only followers have it, so it may yet be undone */

    /* Writes. */
    sim_part part;
    sim_tag ended; /* sim_tag_count when the write ended, or 0 if it has not */
    bool torn;     /* some checkpoint has only part of it */

    /* Writes in a staged step, and gradients that replace a staged mean. */
    bool staged;
    bool seen;                      /* it has been in some chunk */
    uint32_t calls, taken, refused; /* calls that gave it, succeeded, and got GW_ERR_LATE */
} sim_record;

extern sim_record sim_records[];
extern sim_tag sim_tag_count; /* the next tag; tags rise with time */

static inline sim_part sim_part_of(uint32_t plane)
{
    return plane == GW_PLANE_VALUES    ? SIM_VALUES
           : plane == GW_PLANE_UPDATES ? SIM_COUNT
                                       : SIM_STATE;
}

void sim_tags_begin(void);
sim_tag sim_record_add(sim_record added);

/* Fills `count` elements with the tag, and with indexes from `first` on. */
void sim_write_tags(void *data, sim_tag tag, uint64_t first, uint64_t count);

/* Returns the one tag that all the elements must have. `what` names them in a violation. */
sim_tag sim_read_tags(const void *data, uint64_t first, uint64_t count, const char *what);

/* The index in its tensor of the element at `data`. */
uint32_t sim_first_index(const void *data);

#endif
