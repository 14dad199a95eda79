/* The job's tensors, stored arrays and aliases, by id and by name, and when each may be freed. */
#ifndef GW_SERVER_COORDINATOR_TENSORS_CATALOG_H
#define GW_SERVER_COORDINATOR_TENSORS_CATALOG_H

#include "common/base/clock.h"
#include "common/base/list.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/members/members.h"

/* One rank's write to one tensor: see writes.h. */
typedef struct gw_open_write {
    uint32_t plane;        /* as a bit; 0 until the rank may have changed something */
    bool under_way;        /* false between the parts of a long write of rows */
    uint64_t held_request; /* the id of its WRITING, while the answer waits for a snapshot */
} gw_open_write;

/* One rank's use of one tensor. */
typedef struct gw_tensor_use {
    uint64_t request; /* the id of its DECLARE, while that waits for the engines */
    bool holds;       /* it has declared the tensor, and not dropped it */
    bool asked;       /* it waits to hear about the initial values */
    uint8_t want;     /* gw_initial_want: what it needs them for */
    gw_open_write write;
} gw_tensor_use;

/* Whether the engines have the entry. */
typedef enum { GW_UNMADE, GW_MAKING, GW_MADE, GW_DROPPED } gw_entry_state;

/* Call gw_entry_changed() with every change to a field that log/entry_record.c stores. */
typedef struct gw_entry {
    gw_spec spec; /* owns its name */
    uint32_t id;
    gw_entry_state state;
    bool changed;        /* since the entry was last written to the log */
    gw_options original; /* as the servers first had them */
    uint32_t declarer;   /* the first rank to declare it */
    gw_tensor_use *uses; /* by rank */
    uint64_t step;       /* as the engines last reported */

    /* Names */
    bool pending;    /* the entry takes its name only once it has values */
    char *target;    /* set if it is an alias, of which the engines know nothing */
    uint32_t serial; /* tells a stored array from earlier ones with this id */
    bool leased;     /* trainers may overwrite the array, with `serial` as their lease */
    struct gw_entry
        *successor; /* the pending tensor that takes over this array's or alias's name */

    /* Waiting for the engines to make it, or for initial values */
    gw_link waiting;
    gw_time since;
    uint32_t unanswered; /* engines */
    gw_status create_status;
    char *create_error;
    bool has_values;
    bool supplying; /* rank `root` is sending the initial values */
    uint32_t root, attempt;

    /* Restoring */
    bool from_model;      /* its initial values are in the model file that the job restores */
    bool from_checkpoint; /* it was restored from a checkpoint, and nobody has declared it since */
    bool read_by_name;    /* which counts as a declaration when the restore is checked */
    bool unrestored;      /* it was declared before that check, and the file does not have it */
    char *restored_as;    /* its name in the file, or NULL if that is its own */

    /* Checkpoints */
    uint64_t first_step, saved_step; /* at the job's start, and in its last checkpoint_dir save */
    bool training;                   /* it took a step in the last iteration that was reported */
    uint32_t half_written;           /* a bit for each plane whose last write was abandoned */
    bool in_snapshot, half_written_in_snapshot;
    gw_snapshot_entry snapshot;
} gw_entry;

/* A trainer's call by name. Each field is 1 + the id of an entry, or 0. */
typedef struct gw_named_call {
    uint32_t in_use;  /* the trainer reads or fills this one */
    uint32_t awaited; /* the call waits for the engines to make or amend this one */
} gw_named_call;

typedef struct gw_restore_state {
    char *path;       /* NULL unless the job restores a checkpoint or a model */
    uint32_t loading; /* tensors that the engines must load before the job runs */
    bool checked;     /* see gw_restore_check() */
} gw_restore_state;

typedef struct gw_catalog {
    gw_job *job;
    gw_members *members;

    void *names;      /* a search tree of entries */
    gw_buf entries;   /* of gw_entry *, by id; NULL once freed */
    gw_buf spare_ids; /* of stored arrays that are gone */
    uint32_t last_serial;
    gw_link waiting;      /* of gw_entry, oldest first */
    gw_buf changed_ids;   /* of the entries that the log has yet to write */
    gw_named_call *calls; /* by rank */
    gw_restore_state restore;
    bool keeps_dropped; /* some dropped tensor is kept for the job's last checkpoint */
    bool warned_of_tables;
    bool holds_rows; /* see gw_writes_hold_rows() */

    /* The layers above set these, to keep entries from being dropped or freed under them. */
    bool model_fixed; /* under mode=rounds, a site has begun to upload */
    bool applying_round, saving;
} gw_catalog;

static inline size_t gw_entry_count(const gw_catalog *catalog)
{
    return catalog->entries.size / sizeof(gw_entry *);
}

/* NULL if there is no entry with this id. */
static inline gw_entry *gw_entry_at(const gw_catalog *catalog, uint64_t id)
{
    return id < gw_entry_count(catalog) ? ((gw_entry **)(void *)catalog->entries.data)[id] : NULL;
}

/* The first entry whose id is at least `id`, or NULL. */
static inline gw_entry *gw_entry_from(const gw_catalog *catalog, size_t id)
{
    while (id < gw_entry_count(catalog) && !gw_entry_at(catalog, id))
        id++;
    return gw_entry_at(catalog, id);
}

/* Visits every entry, by rising id. The body may not free `entry`. */
#define GW_EACH_ENTRY(entry, catalog)                                                              \
    for (gw_entry * (entry) = gw_entry_from(catalog, 0); entry;                                    \
         (entry) = gw_entry_from(catalog, (entry)->id + 1))

static inline bool gw_entry_is_async(const gw_entry *entry)
{
    return entry->spec.options.mode == GW_MODE_ASYNC;
}

static inline gw_status gw_catalog_out_of_memory(gw_error *err)
{
    return gw_fail(err, GW_ERR_LIMIT, "the coordinator ran out of memory");
}

/* For an entry that is being made: whether the engines read it from a file. */
static inline bool gw_entry_is_restored(const gw_entry *entry)
{
    return entry->from_checkpoint || (entry->has_values && !entry->spec.sparse);
}

/* Has the entry written to the log. Changes to anything else are found by comparing records. */
void gw_entry_changed(gw_catalog *catalog, gw_entry *entry);

/* Under mode=rounds: whether every site must upload this entry. Takes NULL. */
bool gw_entry_is_in_round_model(const gw_entry *entry);

/* The entry that holds the name, or NULL. */
gw_entry *gw_catalog_find(const gw_catalog *catalog, const char *name);

/* The entry at the end of any aliases from `entry`. Either may be NULL. */
gw_entry *gw_catalog_follow(const gw_catalog *catalog, gw_entry *entry);

/* Whether some trainer has declared the entry, or is doing so. */
bool gw_entry_is_held(const gw_catalog *catalog, const gw_entry *entry);

/* Frees the discarded entries that nothing needs any more. */
void gw_catalog_sweep(gw_catalog *catalog);

/* Takes its name from the entry, which is freed once nothing needs it. */
void gw_catalog_discard(gw_catalog *catalog, gw_entry *entry, bool keep_for_last_save);

/* Frees the entry if it is pending or discarded, and nothing needs it any more. Takes NULL. */
void gw_catalog_review(gw_catalog *catalog, gw_entry *entry);

/* The job trains on without the dropped tensors, so its last checkpoint will not need them. */
void gw_catalog_release_dropped(gw_catalog *catalog);

/* Adds an entry that does not hold its name until it is published. */
gw_status gw_catalog_add_pending(gw_catalog *catalog, const gw_spec *spec, gw_entry **out,
                                 gw_error *err);

/* Gives a pending entry its name, and discards whatever had that name. */
void gw_catalog_publish(gw_catalog *catalog, gw_entry *entry);

/* Adds an entry and publishes it. */
gw_status gw_catalog_add_named(gw_catalog *catalog, const gw_spec *spec, gw_entry **out,
                               gw_error *err);

gw_status gw_catalog_add_alias(gw_catalog *catalog, const char *name, const char *target,
                               gw_error *err);

/* Replaces entry `id` with an empty one, or unless `present` with none. False if memory ran out. */
bool gw_catalog_reset_entry(gw_catalog *catalog, uint32_t id, bool present);

/* Rebuilds the names once every entry has been read. False if the entries do not fit together. */
bool gw_catalog_index(gw_catalog *catalog);

/* False if memory ran out. gw_catalog_free() must follow either way. */
bool gw_catalog_init(gw_catalog *catalog);

void gw_catalog_free(gw_catalog *catalog);

#endif
