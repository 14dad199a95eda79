/* The coordinator's state, shared by the files of this directory. */
#ifndef GW_SERVER_COORDINATOR_STATE_H
#define GW_SERVER_COORDINATOR_STATE_H

#include "common/base/assert.h"
#include "common/base/list.h"
#include "common/proto/channel.h"
#include "common/proto/view.h"
#include "server/coordinator/coordinator.h"
#include "server/coordinator/gauges.h"
#include "server/coordinator/layout.h"
#include "server/coordinator/round_state.h"
#include "server/coordinator/save_state.h"

typedef enum { GW_JOINING, GW_RESTORING, GW_RUNNING, GW_LINGERING, GW_ENDED, GW_HALTED } gw_phase;

/* How much of a member is stored. */
typedef struct gw_member_kept {
    gw_conn *joining;            /* waits for its ADMIT or END */
    bool begun;                  /* this incarnation has been written */
    uint64_t recorded, received; /* its count of messages as last written, and as stored */
    size_t releasing;            /* withheld bytes that are in the write under way */
    uint64_t acked, digest;      /* as last written */
    bool attached;               /* since then */
    bool end_due;
    uint64_t admit_mark, end_mark;
} gw_member_kept;

/* What must outlive this coordinator, here and below, needs a line in records.c. */
typedef struct gw_member {
    gw_coordinator *coordinator;
    gw_role role;
    uint32_t index; /* a trainer's rank */
    gw_presence presence;
    uint32_t incarnation, pid;
    uint64_t process;
    gw_site_id site; /* whose token it last joined with */
    uint32_t listed; /* the serial of the rank's token in site_list, or 0 */
    bool initial;
    bool stopping; /* a server that was sent SIGTERM, or a trainer that ended as if it was */
    bool survivor; /* a trainer that may only read: it was interrupted, or the job halted */
    char host[68];
    char *transport, *devices; /* in words */

    gw_channel channel;
    gw_member_kept kept;
    gw_time heard, echoed, disconnected;
    char trouble[96]; /* how its last connection ended, while it has none */
    bool informed;    /* has acknowledged its END */
    char *fate;       /* why the job last gave up on this rank */
    char *refusal;    /* its declaration that failed, which may be why it then died */

    gw_standing standing;

    /* Its call by name: 1 + the entry that it reads or fills, and 1 + one that it waits for. */
    uint32_t entry_in_use, entry_awaited;

    bool in_barrier;
    uint64_t digest, steps; /* as in its BARRIER */
    gw_reduction reduction;
    gw_buf numbers; /* that it brought to the barrier */

    gw_attachment attached[GW_ATTACHED_HISTORY]; /* newest first */
    gw_attachment to_save;
    bool unsettled; /* may yet attach state for the checkpoint being saved */
    gw_last_iteration iteration;
} gw_member;

/* A connection that is no member's: it has just arrived, claims a held rank, or is an operator. */
typedef struct gw_visitor {
    gw_link link;
    gw_coordinator *coordinator;
    gw_conn *conn;
    gw_time since, answered;
    bool claiming, saving;
    gw_member *draining; /* the server that it waits to see leave */
    bool watching;       /* has asked for the status, and gets it once more when the job ends */
    gw_join claim;
    gw_error *verdict; /* its END, which waits for this mark */
    uint64_t mark;
    char host[68];
} gw_visitor;

/* One rank's dealings with one tensor. */
typedef struct gw_stake {
    uint64_t request; /* its DECLARE, while that waits */
    bool holds, asked;
    uint8_t want; /* gw_first_want */
} gw_stake;

typedef enum { GW_UNMADE, GW_MAKING, GW_MADE, GW_DROPPED } gw_entry_state;

typedef struct gw_entry {
    gw_spec spec; /* owns its name */
    uint32_t id;
    gw_entry_state state;
    bool in_model;     /* its first values are in the file being restored */
    bool inherited;    /* from a checkpoint, and nobody has declared it since */
    bool claimed;      /* a call by name has read it, which satisfies the judging of a restore */
    bool pending;      /* it takes its name only once it has values */
    char *restored_as; /* its name in the file being restored, or NULL for its own */
    char *target;      /* if it is an alias, of which the engines know nothing */
    uint32_t serial;   /* tells it from earlier stored arrays with this id */
    bool leased;       /* trainers may write it, with its serial as their lease */
    struct gw_entry *heir; /* the pending tensor that is taking over this array's or alias's name */
    gw_options original;   /* as the servers first had it */
    uint32_t declarer;
    gw_stake *stakes;
    gw_link waiting; /* while it is being made, or first values are wanted */
    gw_time since;
    uint32_t unanswered; /* engines */
    gw_status trouble;
    char *trouble_text;

    bool committed, supplying;
    uint32_t root, attempt;

    uint64_t step; /* as last reported */
    bool changed;  /* since it was last written */

    uint64_t first_step, saved_step; /* at the job's start, and in its last checkpoint_dir save */
    bool training;                   /* it took a step in the latest iteration to be reported */
    bool unrestored; /* declared before the restore was judged, and not among what was restored */
    bool in_snapshot;
    gw_snapshot_entry snapshot;
} gw_entry;

typedef struct gw_journal {
    uint64_t started, stored;               /* counts of writes */
    bool wanted;                            /* something waits for the next */
    gw_time next_write;                     /* if nothing does */
    size_t whole, backlog;                  /* bytes of the last whole state, and since */
    gw_buf entries;                         /* ids of those that have changed */
    uint64_t course, view, saver, standbys; /* digests */
    uint64_t host;                          /* the own_process of whoever wrote it */
    bool newcomer;                          /* has called while the state was on trial */
} gw_journal;

/* Backups that the next coordinator would not know of yet, so that nobody is told of them. */
typedef struct gw_fresh_backups {
    uint64_t mark;           /* passes when they are stored; 0 if there are none */
    gw_layout_counts before; /* of the job without them */
} gw_fresh_backups;

/* An initial rank that has closed, and its synchronous pushes since the last barrier. */
typedef struct gw_closed_rank {
    uint32_t rank;
    uint64_t steps;
} gw_closed_rank;

/* See grace.c. */
typedef struct gw_grace {
    gw_time since;   /* the failure was settled, or the job halted */
    bool may_finish; /* trainers have been signalled, and may finish their step */
    bool torn;       /* a step was closed with part of a dead trainer's gradient */
} gw_grace;

struct gw_coordinator {
    gw_coordinator_config config;
    const gw_settings *settings;
    gw_phase phase;
    gw_job_outcome outcome;
    gw_time phase_since, join_deadline, next_beat, next_notice, next_warning;

    uint32_t trainer_count, server_count;
    gw_member *trainers, *servers; /* one array, trainers first, with room for more servers */
    gw_link visitors;
    uint32_t visitor_count;
    bool ranks_race, ranks_reserved, launched;
    gw_view view;
    gw_fresh_backups fresh;
    bool move_postponed; /* until gw_saver_pins_layout() is false */
    gw_time paused_since, stop_wait;
    char *pause_cause;

    gw_report *reports; /* for each engine */
    gw_gauges *gauges;
    gw_time progressed;

    gw_time barrier_since;
    bool uneven; /* since the last barrier, someone has left or come back */
    gw_closed_rank furthest_closed;

    void *names;      /* a search tree of entries */
    gw_buf entries;   /* of gw_entry *, by id; NULL once dropped */
    gw_buf spare_ids; /* of stored arrays that are gone */
    uint32_t last_serial;
    gw_link waiting;
    uint32_t restoring;
    char *restore_path;
    bool restore_judged;
    bool keeps_dropped; /* some tensor, for the last checkpoint */
    bool warned_of_tables;

    gw_round_state round;
    gw_saver saver;
    gw_grace grace;
    gw_journal journal;
};

static inline gw_time gw_now(const gw_coordinator *c)
{
    return *c->config.now;
}

static inline bool gw_job_is_over(const gw_coordinator *c)
{
    return c->phase == GW_HALTED || c->phase == GW_ENDED;
}

static inline bool gw_journalled(const gw_coordinator *c)
{
    return c->config.host->keep;
}

static inline bool gw_in_rounds(const gw_coordinator *c)
{
    return c->settings->mode == GW_MODE_ROUNDS;
}

static inline gw_member *gw_members_end(const gw_coordinator *c)
{
    return c->servers + c->server_count;
}

static inline bool gw_active(const gw_member *trainer)
{
    return trainer->presence == GW_LIVE && !trainer->in_barrier;
}

static inline bool gw_owed_end(const gw_member *m)
{
    return !m->informed && (m->presence == GW_LIVE || m->presence == GW_CLOSED);
}

static inline bool gw_save_with_engines(const gw_saver *saver)
{
    return saver->phase >= GW_SAVE_FREEZING && saver->phase <= GW_SAVE_WRITING;
}

/* While it is being made: whether the engines read it from a file. */
static inline bool gw_entry_is_restored(const gw_entry *entry)
{
    return entry->inherited || (entry->committed && !entry->spec.sparse);
}

static inline size_t gw_entry_count(const gw_coordinator *c)
{
    return c->entries.size / sizeof(gw_entry *);
}

static inline gw_entry *gw_entry_at(const gw_coordinator *c, uint64_t id)
{
    return id < gw_entry_count(c) ? ((gw_entry **)(void *)c->entries.data)[id] : NULL;
}

/* ending.c */
void gw_job_end(gw_coordinator *c); /* with the outcome that is settled */
void gw_job_out_of_memory(gw_coordinator *c);

/* coordinator.c: the job's course */
void gw_job_review(gw_coordinator *c);
void gw_publish_view(gw_coordinator *c);
void gw_send_view(gw_member *trainer);
void gw_tell_servers(gw_coordinator *c, const gw_msg *msg);
void gw_replace_text(char **slot, const char *text);

/* members.c: who is in, and how they leave */
gw_words gw_member_name(const gw_member *member);
uint32_t gw_count_trainers(const gw_coordinator *c, gw_presence presence);
void gw_member_tell(gw_member *member, const gw_msg *msg);
void gw_member_connect(gw_member *member, gw_conn *conn, uint64_t received);
void gw_member_welcome(gw_member *member, gw_conn *conn);
void gw_member_dismiss(gw_member *member);
void gw_member_send_end(gw_member *member);
void gw_member_lose(gw_member *member, const char *how);
void gw_members_count_again(gw_coordinator *c);
void gw_members_tick(gw_coordinator *c);

/* servers.c: servers that come and go, and where the partitions are */
uint64_t gw_host_number(const char *host);
void gw_servers_extend(gw_coordinator *c, uint32_t count);
void gw_servers_place(gw_coordinator *c);
/* Adds a place for one more server, after the others. */
gw_status gw_servers_make_room(gw_coordinator *c, uint32_t engines, gw_error *err);
void gw_servers_welcome(gw_member *server);
void gw_servers_lose(gw_member *server, const char *cause);
void gw_servers_drain(gw_visitor *visitor, const char *name);
void gw_servers_end_drains(gw_coordinator *c);
void gw_servers_review(gw_coordinator *c);
/* As operators may rely on it. */
gw_layout_counts gw_servers_count(const gw_coordinator *c);
void gw_on_move(gw_member *server, const gw_msg *msg);

/* visitors.c: joining, and operators */
/* Its last word, once the state that this follows from is stored. */
void gw_visitor_answer(gw_visitor *visitor, gw_status status, const char *text);
void gw_visitor_end(gw_visitor *visitor, const gw_msg *last_word);
bool gw_rank_claimed(const gw_coordinator *c, uint32_t rank);
void gw_visitors_review(gw_coordinator *c);

/* sites.c */
/* Whether a caller may so join, as `known` if it is a member. With no `join`, it is an operator. */
gw_status gw_site_check(const gw_coordinator *c, gw_site_id site, const gw_join *join,
                        const gw_member *known, gw_error *err);

/* catalog.c: declarations. Handlers return false for a breach of protocol. */
gw_status gw_catalog_inherit(gw_coordinator *c, const gw_manifest *manifest, gw_error *err);
void gw_catalog_restore(gw_coordinator *c);
void gw_catalog_introduce(gw_member *server);
void gw_catalog_ask_again(gw_coordinator *c);
bool gw_on_declare(gw_member *trainer, const gw_declaration *declare);
bool gw_on_created(gw_member *server, const gw_outcome *created);
bool gw_on_drop(gw_member *trainer, uint32_t tensor);
void gw_catalog_forget_rank(gw_coordinator *c, uint32_t rank);
void gw_catalog_let_go(gw_coordinator *c); /* of dropped tensors, which no checkpoint will need */
void gw_catalog_sweep(gw_coordinator *c);
void gw_catalog_free(gw_coordinator *c);
/* For records.c: leaves an empty entry or none, and once all are read lists their names. */
bool gw_catalog_reset_entry(gw_coordinator *c, uint32_t id, bool present);
bool gw_catalog_index(gw_coordinator *c);

/* arrays.c: stored arrays and aliases */
bool gw_on_by_name(gw_member *trainer, const gw_declaration *request);

/* agreement.c: first values */
bool gw_on_ask_first(gw_member *trainer, const gw_first *ask);
bool gw_on_supplied(gw_member *trainer, const gw_first *supplied);
void gw_agreements_review(gw_coordinator *c);
uint32_t gw_first_values_await(const gw_coordinator *c,
                               const gw_entry *entry); /* a rank, or UINT32_MAX */

/* barriers.c */
bool gw_on_barrier(gw_member *trainer, const gw_barrier_body *barrier);
/* For a trainer that has closed cleanly, with the `steps` that a BARRIER of its would have had. */
void gw_barrier_note_close(gw_member *trainer, uint64_t steps);
bool gw_barrier_awaits(const gw_member *trainer);
void gw_barrier_review(gw_coordinator *c);

/* saver.c and save_requests.c: checkpoints */
bool gw_saver_message(gw_member *member, const gw_msg *msg);
void gw_saver_ask(gw_coordinator *c, gw_save_request request, const char *directory);
void gw_saver_arm(gw_coordinator *c, uint64_t step);
void gw_saver_reached(gw_coordinator *c, uint64_t step);
void gw_saver_review(gw_coordinator *c);
/* Starts over, with whatever engines there are by then, if the engines have a save in hand. */
void gw_saver_restart(gw_coordinator *c);
/*
 * Whether a trainer has asked for the current checkpoint and has trained on since its snapshot. A
 * new epoch would discard that snapshot, and the trainer may be unable to reach another.
 */
bool gw_saver_pins_layout(const gw_coordinator *c);
void gw_saver_recover(gw_coordinator *c);
void gw_saver_forget_visitor(gw_coordinator *c, const gw_visitor *visitor);
void gw_saver_free(gw_coordinator *c);

/* contents.c: what goes into a checkpoint */
void gw_contents_reset(gw_coordinator *c);
bool gw_contents_merge(gw_coordinator *c, gw_bytes list, bool held);
void gw_contents_choose(gw_coordinator *c, gw_buf *list);
gw_status gw_contents_describe(gw_coordinator *c, gw_error *err);

/* journal.c: holding back what is not stored. A mark passes once the present state is. */
uint64_t gw_journal_mark(gw_coordinator *c);
bool gw_journal_passed(const gw_coordinator *c, uint64_t mark);
bool gw_journal_idle(const gw_coordinator *c);
void gw_journal_tell(gw_member *member, const gw_msg *msg);
void gw_journal_admit(gw_member *member, gw_conn *conn);
void gw_journal_dismiss(gw_member *member);
void gw_journal_forget(gw_member *member);
void gw_journal_review(gw_coordinator *c);
void gw_send_standbys(const gw_coordinator *c, gw_conn *conn, uint32_t first);
/* Must go with every change to an entry. Changes to anything else are found by comparing. */
void gw_entry_changed(gw_coordinator *c, gw_entry *entry);

/* stored.c: the stored state */
void gw_state_write(gw_coordinator *c, gw_buf *out);
void gw_state_write_changes(gw_coordinator *c, bool whole, gw_buf *out);
gw_status gw_state_read(gw_coordinator *c, gw_bytes state, gw_error *err);

/* recovery.c. A stored view that fits is swapped with the coordinator's. */
bool gw_coordinator_take_view(gw_coordinator *c, gw_view *view);
bool gw_trial_admits(gw_coordinator *c, const gw_member *known);
void gw_trial_review(gw_coordinator *c);

/* waits.c: everything that the job is waiting for */
typedef struct gw_wait_note {
    gw_time age;
    bool timed; /* by step_timeout; the others have deadlines of their own */
    gw_ranks ranks;
    char text[GW_MAX_NAME + 512];
} gw_wait_note;

enum { GW_MAX_WAITS = 5 };
size_t gw_waits_list(const gw_coordinator *c, gw_wait_note notes[GW_MAX_WAITS]);
void gw_waits_tick(gw_coordinator *c);

#endif
