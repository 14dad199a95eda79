#include "server/coordinator/job/job.h"

#include <stdlib.h>
#include <string.h>

bool gw_job_init(gw_job *job, const gw_coordinator_config *config)
{
    uint32_t ranks = gw_rank_count(config->settings);
    job->config = *config;
    job->settings = config->settings;
    job->log = config->log;
    job->phase_since = gw_now(job);
    job->view = (gw_view){.job = config->job,
                          .server_count = (uint32_t)config->settings->job.servers,
                          .trainer_count = ranks,
                          .servers = calloc(GW_MAX_SERVERS, sizeof(gw_view_server)),
                          .trainers = calloc(ranks, sizeof(gw_view_trainer))};
    return job->view.servers && job->view.trainers;
}

void gw_job_free(gw_job *job)
{
    gw_view_free(&job->view);
    free(job->stop.cause);
}

void gw_job_enter(gw_job *job, gw_phase phase)
{
    job->phase = phase;
    job->phase_since = job->progressed = gw_now(job);
}

uint64_t gw_job_request_write(gw_job *job)
{
    job->writes.wanted = true;
    return job->writes.started + 1;
}

bool gw_job_has_stored(const gw_job *job, uint64_t write)
{
    return !gw_job_is_logged(job) || job->writes.stored >= write;
}

bool gw_job_is_all_stored(const gw_job *job)
{
    return gw_job_has_stored(job, job->writes.started + job->writes.wanted);
}

void gw_replace_text(char **slot, const char *text)
{
    free(*slot);
    *slot = text ? strdup(text) : NULL;
}
