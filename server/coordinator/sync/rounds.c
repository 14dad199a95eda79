#include "server/coordinator/sync/rounds.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/proto/rounds.h"
#include "server/coordinator/members/outcome.h"

bool gw_round_state_init(gw_round_state *rounds)
{
    rounds->sites = calloc(rounds->members->trainer_count, sizeof *rounds->sites);
    return rounds->sites;
}

void gw_round_state_free(gw_round_state *rounds)
{
    gw_buf_free(&rounds->counted);
    free(rounds->sites);
}

/* Tells the member which round is open, and the `outcome` of the one before. */
static void tell_round(gw_round_state *rounds, gw_member *m, const gw_error *outcome)
{
    gw_member_tell(m, &(gw_msg){.type = GW_MSG_ROUND,
                                .round = {.number = rounds->open,
                                          .status = outcome->status,
                                          .text = outcome->text,
                                          .list = gw_buf_bytes(&rounds->counted)}});
}

void gw_rounds_greet(gw_round_state *rounds, gw_member *m)
{
    if (!gw_in_rounds(rounds->job))
        return;
    if (m->role == GW_ROLE_TRAINER) {
        rounds->sites[m->index].gone = false;
        gw_barrier_note_site(rounds->barriers, m);
    }
    tell_round(rounds, m, &(gw_error){.status = rounds->has_closed ? GW_OK : GW_ERR_NO_VALUES});
}

bool gw_rounds_can_start_without(const gw_round_state *rounds, const gw_member *m)
{
    return gw_in_rounds(rounds->job) && m->role == GW_ROLE_TRAINER &&
           rounds->job->settings->job.quorum &&
           gw_count_trainers(rounds->members, GW_LIVE) >=
               GW_MAX(rounds->job->settings->job.quorum, rounds->job->settings->job.min_trainers);
}

/* ---- Messages ---- */

static gw_status check_model(const gw_round_state *rounds, const gw_member *site, gw_error *err)
{
    for (size_t id = 0; id < gw_entry_count(rounds->catalog); id++) {
        const gw_entry *entry = gw_entry_at(rounds->catalog, id);
        if (gw_entry_is_in_round_model(entry) && !entry->uses[site->index].holds)
            return gw_fail(err, GW_ERR_MISMATCH,
                           "rank %u pushed without '%s', which rank %u declared; under "
                           "mode=rounds, every site declares the same tensors before it pushes",
                           site->index, entry->spec.name, entry->declarer);
    }
    return GW_OK;
}

static void answer(gw_member *site, const gw_msg *asked, gw_status status, const char *text)
{
    gw_member_tell(
        site, &(gw_msg){.type = asked->type,
                        .round = {.number = asked->round.number, .status = status, .text = text}});
}

/*
 * What the rank's previous process uploaded is about to be checked and may change, so it no longer
 * counts as whole.
 */
static void on_upload(gw_round_state *rounds, gw_member *site, const gw_msg *msg)
{
    gw_error err;
    if (check_model(rounds, site, &err)) {
        answer(site, msg, err.status, err.text);
        return;
    }
    if (!rounds->begun)
        rounds->since = gw_now(rounds->job);
    rounds->catalog->model_fixed = rounds->begun = true;
    rounds->sites[site->index].upload = GW_SITE_SENDING;
    answer(site, msg, GW_OK, "");
}

static bool on_uploaded(gw_round_state *rounds, gw_member *site, const gw_msg *msg)
{
    const gw_round_body *body = &msg->round;
    bool weighs =
        body->weight == 0 || (body->weight >= GW_MIN_WEIGHT && body->weight <= GW_MAX_WEIGHT);
    if (rounds->sites[site->index].upload != GW_SITE_SENDING || !weighs)
        return false;
    rounds->sites[site->index].upload = body->status ? GW_SITE_FAILED : GW_SITE_WHOLE;
    rounds->sites[site->index].weight = body->weight;
    if (body->status)
        gw_log(rounds->job->log, GW_LOG_WARNING, "%s: %s", gw_member_name(site).text, body->text);
    else
        answer(site, msg, GW_OK, "");
    return true;
}

static bool on_applied(gw_round_state *rounds, const gw_round_body *applied)
{
    if (!rounds->unapplied || applied->number != rounds->open)
        return false;
    if (--rounds->unapplied)
        return true;
    rounds->catalog->applying_round = false;
    gw_catalog_sweep(rounds->catalog);
    return true;
}

bool gw_rounds_message(gw_round_state *rounds, gw_member *m, const gw_msg *msg)
{
    if (!gw_in_rounds(rounds->job) || (m->role == GW_ROLE_SERVER) != (msg->type == GW_MSG_APPLIED))
        return false;
    if (msg->type == GW_MSG_APPLIED)
        return on_applied(rounds, &msg->round);
    if (rounds->job->phase != GW_RUNNING || msg->round.number > rounds->open)
        return false;
    if (msg->type == GW_MSG_UPLOAD)
        gw_barrier_note_upload(rounds->barriers, m, msg->round.number);
    if (msg->round.number == rounds->open && msg->type == GW_MSG_UPLOADED)
        return on_uploaded(rounds, m, msg);
    if (msg->round.number == rounds->open)
        on_upload(rounds, m, msg);
    else if (!msg->round.status)
        answer(m, msg, GW_ERR_LATE, "");
    return true;
}

/* ---- Closing ---- */

/* A site of weight 0 adds nothing to the mean, so it does not help to make a quorum. */
static bool adds_to_quorum(const gw_round_state *rounds, const gw_member *site)
{
    return rounds->sites[site->index].upload == GW_SITE_WHOLE &&
           rounds->sites[site->index].weight > 0;
}

gw_round_census gw_rounds_census(const gw_round_state *rounds)
{
    gw_round_census sites = {0};
    GW_EACH_TRAINER (m, rounds->members) {
        if (adds_to_quorum(rounds, m))
            sites.whole++;
        else if (rounds->sites[m->index].upload == GW_SITE_WHOLE ||
                 rounds->sites[m->index].upload == GW_SITE_FAILED)
            sites.useless++;
        else if (gw_trainer_is_active(m))
            gw_ranks_add(&sites.active, m->index);
        else if (!rounds->sites[m->index].gone &&
                 (m->presence == GW_ABSENT || m->presence == GW_DEAD))
            gw_ranks_add(&sites.expected, m->index);
    }
    return sites;
}

static gw_time round_age(const gw_round_state *rounds)
{
    return gw_now(rounds->job) - GW_MAX(rounds->opened, rounds->job->phase_since);
}

static bool is_due(const gw_round_state *rounds)
{
    gw_round_census sites = gw_rounds_census(rounds);
    uint64_t quorum = rounds->job->settings->job.quorum;
    bool time_is_up = round_age(rounds) >= rounds->job->settings->job.round_time;
    if (!sites.whole && !sites.useless)
        return false;
    if (sites.active.count)
        return quorum && sites.whole >= quorum && time_is_up;
    return !quorum || !sites.expected.count || time_is_up ||
           !gw_count_trainers(rounds->members, GW_LIVE);
}

/*
 * A round does not wait for sites that are in a barrier. But a round that lacks its quorum, or has
 * only late sites, must not close in the instant before a complete barrier is released.
 */
static bool yields_to_barrier(const gw_round_state *rounds)
{
    GW_EACH_TRAINER (m, rounds->members)
        if (rounds->sites[m->index].upload == GW_SITE_WHOLE &&
            !rounds->barriers->ranks[m->index].late)
            return gw_rounds_census(rounds).whole < rounds->job->settings->job.quorum;
    return true;
}

static void log_round(const gw_round_state *rounds)
{
    char counted[GW_ERROR_BYTES / 2] = "";
    uint32_t count = 0;
    gw_ranks missed = {0};
    GW_EACH_TRAINER (m, rounds->members) {
        if (rounds->sites[m->index].counted && count++ < GW_LENGTH(missed.first))
            gw_append(counted, sizeof counted, "%s rank %u (weight %.15g)", count > 1 ? "," : ":",
                      m->index, rounds->sites[m->index].weight);
        else if (!rounds->sites[m->index].counted && !rounds->sites[m->index].gone &&
                 m->presence != GW_CLOSED)
            gw_ranks_add(&missed, m->index);
    }
    gw_log(rounds->job->log, count ? GW_LOG_INFO : GW_LOG_WARNING,
           "round %" PRIu64 " closed after %.1fs with %u site%s%s%s%s%s", rounds->open,
           gw_seconds(round_age(rounds)), count, count == 1 ? "" : "s", counted,
           count > GW_LENGTH(missed.first) ? ", ..." : "", missed.count ? "; without " : "",
           gw_ranks_text(&missed).text);
}

static gw_status check_quorum(const gw_round_state *rounds, gw_error *err)
{
    gw_ranks missing = {0};
    GW_EACH_TRAINER (m, rounds->members)
        if (!adds_to_quorum(rounds, m))
            gw_ranks_add(&missing, m->index);
    uint32_t whole = rounds->members->trainer_count - missing.count;
    if (whole >= rounds->job->settings->job.quorum)
        return GW_OK;
    return gw_fail(err, GW_ERR_QUORUM,
                   "round %" PRIu64 " was abandoned and changed nothing: it had %u site%s for its "
                   "quorum=%" PRIu64 ", and no whole model of any weight could come from %s; keep "
                   "enough sites in every round, or lower the quorum",
                   rounds->open, whole, whole == 1 ? "" : "s", rounds->job->settings->job.quorum,
                   gw_ranks_text(&missing).text);
}

/* Lists the sites with whole uploads in `counted`, or none if the round is abandoned. */
static void count_sites(gw_round_state *rounds, bool abandoned)
{
    gw_codec list = gw_writer(&rounds->counted);
    rounds->counted.size = 0;
    GW_EACH_TRAINER (m, rounds->members) {
        gw_round_site *site = &rounds->sites[m->index];
        site->counted = site->upload == GW_SITE_WHOLE && !abandoned;
        site->counted_weight = site->counted ? site->weight : 0;
        site->rounds += site->counted;
        site->upload = GW_SITE_IDLE;
        if (!site->counted)
            continue;
        gw_code_counted(&list, &(gw_counted){m->index, site->weight});
        gw_barrier_note_counted(rounds->barriers, m, rounds->open);
    }
}

static void close_round(gw_round_state *rounds)
{
    gw_error outcome = {.status = GW_OK, .text = ""};
    count_sites(rounds, check_quorum(rounds, &outcome) != GW_OK);
    if (rounds->counted.failed) {
        gw_fail_job_for_memory(rounds->members);
        return;
    }
    if (outcome.status)
        gw_log(rounds->job->log, GW_LOG_WARNING, "%s", outcome.text);
    else
        log_round(rounds);
    rounds->open++;
    rounds->opened = rounds->since = gw_now(rounds->job);
    rounds->has_closed = true;
    rounds->begun = false;
    rounds->unapplied = rounds->job->view.engine_count;
    rounds->catalog->applying_round = true;
    GW_EACH_MEMBER (m, rounds->members) {
        if (m->role == GW_ROLE_TRAINER)
            rounds->sites[m->index].gone = m->presence != GW_LIVE;
        tell_round(rounds, m, &outcome);
    }
}

void gw_rounds_review(gw_round_state *rounds, bool snapshot_pending)
{
    if (rounds->job->phase == GW_RUNNING && yields_to_barrier(rounds))
        gw_barrier_review(rounds->barriers);
    if (rounds->job->phase == GW_RUNNING && rounds->begun && !rounds->unapplied &&
        !rounds->job->view.paused && !gw_job_is_ending(rounds->job) && !snapshot_pending &&
        is_due(rounds))
        close_round(rounds);
}
