#include "tools/launcher/task.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "tools/launcher/pmi.h"

/* The names of the environment variables in which one kind of launcher describes a task. */
typedef struct convention {
    const char *sign; /* a variable that only this launcher's tasks have */
    const char *task, *tasks, *node;
    const char *run[4]; /* together they tell one launch from another */
} convention;

/* mpirun starts its daemons with srun, so its tasks have Slurm's variables too. */
static const convention conventions[] = {
    {"OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     NULL,
     {"PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"}},
    {"MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", NULL, {NULL}},
    {"SLURM_STEP_NUM_TASKS",
     "SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     "SLURMD_NODENAME",
     {"SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"}},
    {"JOB_COMPLETION_INDEX", "JOB_COMPLETION_INDEX", NULL, NULL, {NULL}},
};

static const char *variable(const char *name)
{
    const char *value = name ? getenv(name) : NULL;
    return value ? value : "";
}

static gw_status read_number(const char *name, uint32_t least, uint32_t most, uint32_t *out,
                             gw_error *err)
{
    const char *text = variable(name);
    char *end;
    unsigned long value = strtoul(text, &end, 10);
    if (!*text || *end || value < least || value > most)
        return gw_fail(err, GW_ERR_INVALID,
                       "the launcher's variable %s is '%.100s', not a number from %u to %u", name,
                       text, least, most);
    *out = (uint32_t)value;
    return GW_OK;
}

static gw_status count_tasks(const convention *c, const gw_settings *settings,
                             gw_task_identity *self, gw_error *err)
{
    if (c->tasks)
        return read_number(c->tasks, 1, GW_MAX_TRAINERS, &self->tasks, err);
    if (!settings->job.trainers)
        return gw_fail(err, GW_ERR_INVALID,
                       "Kubernetes does not say how many pods a Job has; give --trainers M");
    self->tasks = (uint32_t)(settings->job.trainers + settings->launcher.server_nodes);
    return GW_OK;
}

static gw_status name_run(const convention *c, const gw_settings *settings, gw_task_identity *self,
                          gw_error *err)
{
    for (size_t i = 0; i < GW_LENGTH(c->run); i++)
        if (*variable(c->run[i]))
            gw_append(self->run, sizeof self->run, "%s%s", *self->run ? "/" : "",
                      variable(c->run[i]));
    if (!*self->run) /* MPICH names a launch in no variable */
        self->used_pmi = gw_pmi_ask_name(self->run, sizeof self->run);
    gw_append(self->run, sizeof self->run, "%s", settings->job.run_id);
    if (!*self->run)
        return gw_fail(err, GW_ERR_INVALID,
                       "the launcher does not say which job this task belongs to; give every task "
                       "the same --run-id, one that no other job has");
    return GW_OK;
}

gw_status gw_task_identify(const gw_settings *settings, gw_task_identity *self, gw_error *err)
{
    const convention *c = conventions, *end = conventions + GW_LENGTH(conventions);
    *self = (gw_task_identity){0};
    if (gw_identity_make(&self->identity, err))
        return err->status;
    while (c < end && !*variable(c->sign))
        c++;
    if (c == end)
        return GW_OK;
    if (settings->job.servers && settings->job.trainers) {
        self->repeated = strtol(variable(c->tasks), NULL, 10) > 1;
        return GW_OK;
    }
    snprintf(self->node, sizeof self->node, "%s",
             *variable(c->node) ? variable(c->node) : self->identity.host);
    if (count_tasks(c, settings, self, err) ||
        read_number(c->task, 0, self->tasks - 1, &self->task, err))
        return err->status;
    return name_run(c, settings, self, err);
}

void gw_task_leave(const gw_task_identity *self)
{
    if (self->used_pmi)
        gw_pmi_finalize();
}
