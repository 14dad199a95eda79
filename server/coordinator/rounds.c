/*
 * Closing rounds. A site says when its whole model is staged, so one decision here holds for every
 * tensor on every engine. Rounds and checkpoints take turns: none is cut while a round is applied.
 */
#include "server/coordinator/rounds.h"

#include <inttypes.h>

#include "common/config/rounds.h"

#define REDIAL_PATIENCE (3 * GW_SECOND)

/* `outcome` is that of the round before the open one. */
static void tell_round(gw_member *m, const gw_error *outcome)
{
    const gw_round_state *round = &m->coordinator->round;
    gw_member_tell(m, &(gw_msg){.type = GW_MSG_ROUND,
                                .round = {.number = round->open,
                                          .status = outcome->status,
                                          .text = outcome->text,
                                          .list = gw_buf_bytes(&round->counted)}});
}

void gw_rounds_greet(gw_member *m)
{
    if (!gw_in_rounds(m->coordinator))
        return;
    m->standing.gone = false;
    m->standing.late = !m->initial;
    m->standing.first_counted = m->standing.uploaded = m->standing.barriers = 0;
    tell_round(m, &(gw_error){m->coordinator->round.has_closed ? GW_OK : GW_ERR_NO_VALUES, ""});
}

bool gw_rounds_spare(const gw_member *m)
{
    const gw_coordinator *c = m->coordinator;
    return gw_in_rounds(c) && m->role == GW_ROLE_TRAINER && c->settings->quorum &&
           gw_count_trainers(c, GW_LIVE) >= GW_MAX(c->settings->quorum, c->settings->min_trainers);
}

/* ---- The model ---- */

static bool in_model(const gw_entry *entry)
{
    return entry && !entry->inherited && !entry->spec.stored &&
           (entry->state == GW_MAKING || entry->state == GW_MADE);
}

gw_status gw_rounds_admit_tensor(const gw_coordinator *c, const gw_spec *spec,
                                 const gw_entry *entry, gw_error *err)
{
    if (gw_rounds_check_spec(c->settings, spec, err))
        return gw_fail(err, GW_ERR_INVALID, "cannot declare '%s': %s", spec->name, err->text);
    if (c->round.model_fixed && !in_model(entry))
        return gw_fail(err, GW_ERR_MISMATCH,
                       "cannot declare '%s': it was not in the model when the first site pushed; "
                       "under mode=rounds, every site declares the same tensors before it pushes",
                       spec->name);
    return GW_OK;
}

static gw_status check_model(const gw_member *site, gw_error *err)
{
    const gw_coordinator *c = site->coordinator;
    for (size_t id = 0; id < gw_entry_count(c); id++) {
        const gw_entry *entry = gw_entry_at(c, id);
        if (in_model(entry) && !entry->stakes[site->index].holds)
            return gw_fail(err, GW_ERR_MISMATCH,
                           "rank %u pushed without '%s', which rank %u declared; under "
                           "mode=rounds, every site declares the same tensors before it pushes",
                           site->index, entry->spec.name, entry->declarer);
    }
    return GW_OK;
}

/* ---- Messages ---- */

static void answer(gw_member *site, const gw_msg *asked, gw_status status, const char *text)
{
    gw_member_tell(
        site, &(gw_msg){.type = asked->type,
                        .round = {.number = asked->round.number, .status = status, .text = text}});
}

/*
 * What an earlier process staged is about to be checked and may change, so it is whole no longer.
 */
static void on_upload(gw_member *site, const gw_msg *msg)
{
    gw_coordinator *c = site->coordinator;
    gw_error err;
    if (check_model(site, &err)) {
        answer(site, msg, err.status, err.text);
        return;
    }
    if (!c->round.begun)
        c->round.since = gw_now(c);
    c->round.model_fixed = c->round.begun = true;
    site->standing.upload = GW_SITE_SENDING;
    answer(site, msg, GW_OK, "");
}

static bool on_uploaded(gw_member *site, const gw_msg *msg)
{
    const gw_round_news *news = &msg->round;
    bool weighs =
        news->weight == 0 || (news->weight >= GW_MIN_WEIGHT && news->weight <= GW_MAX_WEIGHT);
    if (site->standing.upload != GW_SITE_SENDING || !weighs)
        return false;
    site->standing.upload = news->status ? GW_SITE_FAILED : GW_SITE_WHOLE;
    site->standing.weight = news->weight;
    if (news->status)
        gw_log(site->coordinator->config.log, GW_LOG_WARNING, "%s: %s", gw_member_name(site).text,
               news->text);
    else
        answer(site, msg, GW_OK, "");
    return true;
}

static bool on_applied(gw_coordinator *c, const gw_round_news *applied)
{
    if (!c->round.unapplied || applied->number != c->round.open)
        return false;
    if (--c->round.unapplied)
        return true;
    gw_catalog_sweep(c);
    gw_saver_reached(c, c->round.open);
    return true;
}

bool gw_rounds_message(gw_member *m, const gw_msg *msg)
{
    gw_coordinator *c = m->coordinator;
    if (!gw_in_rounds(c) || (m->role == GW_ROLE_SERVER) != (msg->type == GW_MSG_APPLIED))
        return false;
    if (msg->type == GW_MSG_APPLIED)
        return on_applied(c, &msg->round);
    if (c->phase != GW_RUNNING || msg->round.number > c->round.open)
        return false;
    if (msg->type == GW_MSG_UPLOAD) {
        m->standing.uploaded = msg->round.number + 1;
        m->standing.barriers = 0;
    }
    if (msg->round.number == c->round.open && msg->type == GW_MSG_UPLOADED)
        return on_uploaded(m, msg);
    if (msg->round.number == c->round.open)
        on_upload(m, msg);
    else if (!msg->round.status)
        answer(m, msg, GW_ERR_LATE, "");
    return true;
}

/* ---- Closing ---- */

/* A site of weight 0 adds nothing to the mean, so it does not help to make a quorum. */
static bool adds_to_quorum(const gw_member *site)
{
    return site->standing.upload == GW_SITE_WHOLE && site->standing.weight > 0;
}

typedef struct census {
    uint32_t whole;    /* add to the quorum */
    uint32_t useless;  /* have finished, and do not */
    gw_ranks active;   /* have yet to finish their upload */
    gw_ranks expected; /* the same, but may be starting or restarting */
} census;

static census take_census(const gw_coordinator *c)
{
    census sites = {0};
    for (const gw_member *m = c->trainers; m < c->trainers + c->trainer_count; m++) {
        if (adds_to_quorum(m))
            sites.whole++;
        else if (m->standing.upload == GW_SITE_WHOLE || m->standing.upload == GW_SITE_FAILED)
            sites.useless++;
        else if (gw_active(m))
            gw_ranks_add(&sites.active, m->index);
        else if (!m->standing.gone && (m->presence == GW_ABSENT || m->presence == GW_DEAD))
            gw_ranks_add(&sites.expected, m->index);
    }
    return sites;
}

static gw_time round_age(const gw_coordinator *c)
{
    return gw_now(c) - GW_MAX(c->round.opened, c->phase_since);
}

static bool is_due(const gw_coordinator *c)
{
    census sites = take_census(c);
    uint64_t quorum = c->settings->quorum;
    bool time_is_up = round_age(c) >= c->settings->round_time;
    if (!sites.whole && !sites.useless)
        return false;
    if (sites.active.count)
        return quorum && sites.whole >= quorum && time_is_up;
    return !quorum || !sites.expected.count || time_is_up || !gw_count_trainers(c, GW_LIVE);
}

/*
 * A round does not wait for sites in a barrier. But one that lacks its quorum, or has only late
 * sites, must not close in the instant before a barrier that everyone has reached is released.
 */
static bool yields_to_barrier(const gw_coordinator *c)
{
    for (const gw_member *m = c->trainers; m < c->trainers + c->trainer_count; m++)
        if (m->standing.upload == GW_SITE_WHOLE && !m->standing.late)
            return take_census(c).whole < c->settings->quorum;
    return true;
}

static bool snapshot_is_being_taken(const gw_saver *saver)
{
    return saver->request_count > (saver->phase >= GW_SAVE_WRITING);
}

static void log_round(const gw_coordinator *c)
{
    char counted[GW_ERROR_BYTES / 2] = "";
    uint32_t count = 0;
    gw_ranks missed = {0};
    for (const gw_member *m = c->trainers; m < c->trainers + c->trainer_count; m++) {
        if (m->standing.counted && count++ < GW_LENGTH(missed.first))
            gw_append(counted, sizeof counted, "%s rank %u (weight %.15g)", count > 1 ? "," : ":",
                      m->index, m->standing.weight);
        else if (!m->standing.counted && !m->standing.gone && m->presence != GW_CLOSED)
            gw_ranks_add(&missed, m->index);
    }
    gw_log(c->config.log, count ? GW_LOG_INFO : GW_LOG_WARNING,
           "round %" PRIu64 " closed after %.1fs with %u site%s%s%s%s%s", c->round.open,
           gw_seconds(round_age(c)), count, count == 1 ? "" : "s", counted,
           count > GW_LENGTH(missed.first) ? ", ..." : "", missed.count ? "; without " : "",
           gw_ranks_text(&missed).text);
}

static gw_status check_quorum(const gw_coordinator *c, gw_error *err)
{
    gw_ranks missing = {0};
    for (const gw_member *m = c->trainers; m < c->trainers + c->trainer_count; m++)
        if (!adds_to_quorum(m))
            gw_ranks_add(&missing, m->index);
    uint32_t whole = c->trainer_count - missing.count;
    if (whole >= c->settings->quorum)
        return GW_OK;
    return gw_fail(err, GW_ERR_QUORUM,
                   "round %" PRIu64 " was abandoned and changed nothing: it had %u site%s for its "
                   "quorum=%" PRIu64 ", and no whole model of any weight could come from %s; keep "
                   "enough sites in every round, or lower the quorum",
                   c->round.open, whole, whole == 1 ? "" : "s", c->settings->quorum,
                   gw_ranks_text(&missing).text);
}

/* Lists the sites with whole uploads in `round.counted`, or nobody if the round is abandoned. */
static void count_sites(gw_coordinator *c, bool abandoned)
{
    gw_round_state *round = &c->round;
    gw_codec list = gw_writer(&round->counted);
    round->counted.size = 0;
    for (gw_member *m = c->trainers; m < c->trainers + c->trainer_count; m++) {
        gw_standing *site = &m->standing;
        site->counted = site->upload == GW_SITE_WHOLE && !abandoned;
        site->counted_weight = site->counted ? site->weight : 0;
        site->rounds += site->counted;
        site->upload = GW_SITE_IDLE;
        if (!site->counted)
            continue;
        gw_code_counted(&list, &(gw_counted){m->index, site->weight});
        /* Otherwise the upload was made by the rank's previous process. */
        if (!site->first_counted && site->uploaded == round->open + 1)
            site->first_counted = site->uploaded;
    }
}

static void close_round(gw_coordinator *c)
{
    gw_round_state *round = &c->round;
    gw_error outcome = {GW_OK, ""};
    count_sites(c, check_quorum(c, &outcome) != GW_OK);
    if (round->counted.failed) {
        gw_job_out_of_memory(c);
        return;
    }
    if (outcome.status)
        gw_log(c->config.log, GW_LOG_WARNING, "%s", outcome.text);
    else
        log_round(c);
    round->open++;
    round->opened = round->since = gw_now(c);
    round->has_closed = true;
    round->begun = false;
    round->unapplied = c->view.engine_count;
    for (gw_member *m = c->trainers; m < gw_members_end(c); m++) {
        m->standing.gone = m->presence != GW_LIVE;
        tell_round(m, &outcome);
    }
}

/* dead_after is long here. A holder that has lost its connection and does not redial gives way. */
static void make_way_for_restarts(gw_coordinator *c)
{
    GW_LIST_EACH (visitor, &c->visitors, const gw_visitor, link) {
        gw_member *holder = visitor->claiming ? &c->trainers[visitor->claim.rank] : NULL;
        if (holder && holder->presence == GW_LIVE && !holder->channel.conn &&
            gw_now(c) - holder->heard > REDIAL_PATIENCE)
            gw_member_lose(holder, "lost its connection, and a new process claims its rank");
    }
}

void gw_rounds_review(gw_coordinator *c)
{
    if (!gw_in_rounds(c) || c->phase == GW_ENDED)
        return;
    make_way_for_restarts(c);
    if (c->phase == GW_RUNNING && yields_to_barrier(c))
        gw_barrier_review(c);
    if (c->phase == GW_RUNNING && c->round.begun && !c->round.unapplied && !c->view.paused &&
        !c->saver.stop_cause && !snapshot_is_being_taken(&c->saver) && is_due(c))
        close_round(c);
}

/* Sites may train for as long as they like. The wait starts with the first upload. */
bool gw_rounds_wait(const gw_coordinator *c, gw_wait_note *note)
{
    const gw_round_state *round = &c->round;
    census sites = take_census(c);
    note->age = gw_now(c) - round->since;
    if (round->unapplied) {
        gw_append(note->text, sizeof note->text,
                  "round %" PRIu64 " waits for %u of the servers' engines to apply it",
                  round->open - 1, round->unapplied);
    } else if (round->begun && !c->view.paused && (sites.active.count || sites.expected.count)) {
        note->ranks = sites.active.count ? sites.active : sites.expected;
        note->timed = sites.active.count && (!c->settings->quorum || /* or round_time ends it */
                                             sites.whole < c->settings->quorum);
        gw_append(note->text, sizeof note->text,
                  "round %" PRIu64 " waits for the whole model of %s", round->open,
                  gw_ranks_text(&note->ranks).text);
    }
    return *note->text;
}
