/* The course of a job: its start, its views, and when it is over. */
#include "server/coordinator/state.h"

#include <stdlib.h>

#include "server/coordinator/grace.h"
#include "server/coordinator/ranks.h"
#include "server/coordinator/rounds.h"
#include "server/coordinator/saving.h"

gw_status gw_coordinator_new(const gw_coordinator_config *config, gw_coordinator **out,
                             gw_error *err)
{
    const gw_settings *settings = config->settings;
    gw_coordinator *c = calloc(1, sizeof *c);
    if (!c)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    c->config = *config;
    c->settings = settings;
    c->phase_since = gw_now(c);
    c->join_deadline = gw_now(c) + settings->join_timeout;
    c->next_notice = gw_now(c) + GW_SECOND;
    c->saver.gate = GW_NO_STEP;
    gw_list_init(&c->visitors);
    gw_list_init(&c->waiting);
    gw_list_init(&c->saver.requests);
    c->view = (gw_view){.job = config->job,
                        .server_count = (uint32_t)settings->servers,
                        .trainer_count = gw_rank_count(settings),
                        .servers = calloc(GW_MAX_SERVERS, sizeof(gw_view_server)),
                        .trainers = calloc(gw_rank_count(settings), sizeof(gw_view_trainer))};
    c->trainers = c->servers = calloc(gw_rank_count(settings) + GW_MAX_SERVERS, sizeof(gw_member));
    if (!c->trainers || !c->view.servers || !c->view.trainers) {
        gw_coordinator_free(c);
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    }
    c->trainer_count = c->view.trainer_count;
    c->servers = c->trainers + c->trainer_count;
    for (uint32_t i = 0; i < c->trainer_count; i++)
        c->trainers[i] = (gw_member){.coordinator = c, .role = GW_ROLE_TRAINER, .index = i};
    gw_servers_extend(c, c->view.server_count);
    c->journal.host = config->own_process;
    if ((config->restore && gw_catalog_inherit(c, config->restore, err)) ||
        (config->state.size && gw_state_read(c, config->state, err))) {
        gw_coordinator_free(c);
        return err->status;
    }
    *out = c;
    return GW_OK;
}

void gw_coordinator_hang_up(gw_coordinator *c)
{
    GW_LIST_EACH (visitor, &c->visitors, gw_visitor, link)
        gw_visitor_end(visitor, NULL);
    for (gw_member *m = c->trainers; m && m < gw_members_end(c); m++) {
        gw_channel_hang_up(&m->channel);
        gw_conn_close(&m->kept.joining);
    }
}

void gw_coordinator_free(gw_coordinator *c)
{
    if (!c)
        return;
    gw_coordinator_hang_up(c);
    gw_buf_free(&c->journal.entries);
    gw_saver_free(c);
    gw_catalog_free(c);
    for (gw_member *m = c->trainers; m && m < gw_members_end(c); m++) {
        gw_channel_reset(&m->channel);
        gw_buf_free(&m->numbers);
        free(m->transport);
        free(m->devices);
        free(m->fate);
        free(m->refusal);
        for (size_t i = 0; i < GW_ATTACHED_HISTORY; i++)
            gw_buf_free(&m->attached[i].bytes);
        gw_buf_free(&m->to_save.bytes);
        gw_buf_free(&m->iteration.steps);
        gw_buf_free(&m->iteration.flushed);
    }
    gw_buf_free(&c->round.counted);
    gw_view_free(&c->view);
    free(c->trainers);
    free(c->reports);
    gw_gauges_free(c->gauges);
    free(c->pause_cause);
    free(c);
}

void gw_replace_text(char **slot, const char *text)
{
    free(*slot);
    *slot = text ? strdup(text) : NULL;
}

void gw_tell_servers(gw_coordinator *c, const gw_msg *msg)
{
    for (uint32_t i = 0; i < c->server_count; i++)
        gw_member_tell(&c->servers[i], msg);
}

/* ---- Views ---- */

static void send_view(gw_coordinator *c, gw_member *first, uint32_t count)
{
    gw_buf bytes = {0};
    gw_view_write(&c->view, &bytes);
    if (bytes.failed)
        gw_job_out_of_memory(c);
    for (uint32_t i = 0; i < count; i++)
        gw_member_tell(first + i, &(gw_msg){.type = GW_MSG_VIEW, .view = gw_buf_bytes(&bytes)});
    gw_buf_free(&bytes);
}

void gw_send_view(gw_member *trainer)
{
    send_view(trainer->coordinator, trainer, 1);
}

/* Trainers need only the first view of each epoch. */
void gw_publish_view(gw_coordinator *c)
{
    if (!c->reports || c->phase == GW_ENDED)
        return;
    for (uint32_t rank = 0; rank < c->trainer_count; rank++) {
        const gw_member *m = &c->trainers[rank];
        gw_view_trainer *seen = &c->view.trainers[rank];
        *seen = (gw_view_trainer){m->incarnation, (uint8_t)m->presence, m->initial, m->listed};
        /* Engines take a survivor for a new process, which comes once the job has halted. */
        if (m->survivor && c->phase == GW_HALTED)
            seen->incarnation++;
        else if (m->survivor)
            seen->presence = GW_DEAD;
    }
    c->view.number++;
    send_view(c, c->servers, c->server_count);
}

/* ---- The end ---- */

/* The end waits for the storage too, so that no half-made checkpoint is left behind. */
static bool everyone_knows(const gw_coordinator *c)
{
    if (gw_now(c) - c->phase_since > c->settings->dead_after)
        return true;
    for (const gw_member *m = c->trainers; m < gw_members_end(c); m++)
        if (gw_owed_end(m))
            return false;
    return c->saver.phase == GW_SAVE_IDLE;
}

/* ---- The course ---- */

static void enter(gw_coordinator *c, gw_phase phase)
{
    c->phase = phase;
    c->phase_since = c->progressed = gw_now(c);
}

static void place_servers(gw_coordinator *c)
{
    uint32_t engines = gw_view_first_engine(&c->view, c->server_count);
    c->reports = engines <= GW_PARTITIONS ? calloc(engines, sizeof *c->reports) : NULL;
    if (!c->reports) {
        gw_coordinator_fail(c, GW_ERR_LIMIT,
                            "the servers have %u engines, and a job can have %d; lower engines",
                            engines, GW_PARTITIONS);
        return;
    }
    gw_servers_place(c);
    gw_publish_view(c);
    gw_catalog_restore(c);
    if (*c->settings->checkpoint_dir)
        gw_saver_ask(c, (gw_save_request){.reason = GW_SAVE_TRIAL}, "");
}

static void try_start(gw_coordinator *c)
{
    for (const gw_member *m = c->trainers; m < gw_members_end(c); m++)
        if ((m->presence == GW_ABSENT && !gw_rounds_spare(m) && !gw_rank_is_extra(m)) ||
            c->view.paused)
            return;
    for (uint32_t rank = 0; rank < c->trainer_count; rank++)
        if (gw_rank_claimed(c, rank)) /* its holder may be dead */
            return;
    enter(c, GW_RESTORING);
    if (!c->reports)
        place_servers(c);
}

static void run(gw_coordinator *c)
{
    enter(c, GW_RUNNING);
    uint32_t joined = c->trainer_count - gw_count_trainers(c, GW_ABSENT);
    uint32_t servers = 0;
    for (uint32_t i = 0; i < c->server_count; i++)
        servers += c->servers[i].presence == GW_LIVE;
    gw_log(c->config.log, GW_LOG_INFO, "%s has joined: %u server%s and %u trainer%s",
           joined < c->settings->trainers ? "a quorum" : "everyone", servers,
           servers == 1 ? "" : "s", joined, joined == 1 ? "" : "s");
    gw_publish_view(c);
    send_view(c, c->trainers, c->trainer_count);
}

/* Returns whether the trainers have finished. */
static bool try_finish(gw_coordinator *c)
{
    uint32_t lost = gw_count_trainers(c, GW_DEAD);
    if (gw_count_trainers(c, GW_LIVE) || c->view.paused || !gw_list_empty(&c->saver.requests) ||
        c->round.unapplied)
        return false;
    gw_restore_judge(c, false);
    if (c->phase == GW_ENDED)
        return false;
    if (c->settings->linger) {
        enter(c, GW_LINGERING);
        gw_log(c->config.log, GW_LOG_INFO,
               "the last trainer has closed; lingering for new ones, until SIGTERM or Ctrl-C");
        if (*c->settings->checkpoint_dir) /* as a periodic one, but checkpoint_every is not moved */
            gw_saver_ask(c, (gw_save_request){.reason = GW_SAVE_PERIODIC, .passed = true}, "");
        return true;
    }
    gw_error done = {GW_OK, "the job finished"};
    if (lost)
        gw_append(done.text, sizeof done.text, ", having lost %u of %u trainers", lost,
                  c->trainer_count - gw_count_trainers(c, GW_ABSENT));
    gw_job_stop(c, GW_OK, done.text);
    return true;
}

/* Takes whatever step the last event made possible. */
void gw_job_review(gw_coordinator *c)
{
    if (c->round.model_fixed)
        gw_restore_judge(c, true);
    gw_rounds_review(c);
    gw_visitors_review(c);
    if (c->outcome.on_trial) {
        gw_trial_review(c);
        return;
    }
    if (c->phase == GW_JOINING)
        try_start(c);
    if (c->phase == GW_RESTORING && !c->restoring && !c->view.paused &&
        gw_list_empty(&c->saver.requests))
        run(c);
    if (c->phase == GW_RUNNING)
        gw_agreements_review(c);
    gw_servers_review(c);
    gw_saver_review(c);
    if (c->phase == GW_RUNNING && !gw_job_is_ending(c) && try_finish(c))
        gw_saver_review(c);
    if (gw_job_is_ending(c)) {
        gw_grace_review(c);
        gw_saver_review(c);
    }
    c->outcome.ending = c->outcome.ended || gw_job_is_ending(c);
    gw_journal_review(c);
    if (c->phase == GW_ENDED)
        c->outcome.everyone_knows = gw_journal_idle(c) && everyone_knows(c);
}

void gw_coordinator_tick(gw_coordinator *c)
{
    if (c->phase != GW_ENDED && !c->outcome.on_trial)
        gw_members_tick(c);
    if (c->phase != GW_ENDED && !c->outcome.on_trial)
        gw_waits_tick(c);
    gw_job_review(c);
}

const gw_job_outcome *gw_coordinator_outcome(const gw_coordinator *c)
{
    return &c->outcome;
}
