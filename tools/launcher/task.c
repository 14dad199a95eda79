#include "tools/launcher/task.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "tools/launcher/pmi.h"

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

static gw_status count_tasks(const convention *c, const gw_settings *settings, gw_seat *seat,
                             gw_error *err)
{
    if (c->tasks)
        return read_number(c->tasks, 1, GW_MAX_TRAINERS, &seat->tasks, err);
    if (!settings->trainers)
        return gw_fail(err, GW_ERR_INVALID,
                       "Kubernetes does not say how many pods a Job has; give --trainers M");
    seat->tasks = (uint32_t)(settings->trainers + settings->server_nodes);
    return GW_OK;
}

static gw_status name_run(const convention *c, const gw_settings *settings, gw_seat *seat,
                          gw_error *err)
{
    for (size_t i = 0; i < GW_LENGTH(c->run); i++)
        if (*variable(c->run[i]))
            gw_append(seat->run, sizeof seat->run, "%s%s", *seat->run ? "/" : "",
                      variable(c->run[i]));
    if (!*seat->run) /* MPICH names a launch in no variable */
        seat->used_pmi = gw_pmi_ask_name(seat->run, sizeof seat->run);
    gw_append(seat->run, sizeof seat->run, "%s", settings->run_id);
    if (!*seat->run)
        return gw_fail(err, GW_ERR_INVALID,
                       "the launcher does not say which job this task belongs to; give every task "
                       "the same --run-id, one that no other job has");
    return GW_OK;
}

gw_status gw_seat_find(const gw_settings *settings, gw_seat *seat, gw_error *err)
{
    const convention *c = conventions, *end = conventions + GW_LENGTH(conventions);
    *seat = (gw_seat){0};
    if (gw_identity_make(&seat->identity, err))
        return err->status;
    while (c < end && !*variable(c->sign))
        c++;
    if (c == end)
        return GW_OK;
    if (settings->servers && settings->trainers) {
        seat->repeated = strtol(variable(c->tasks), NULL, 10) > 1;
        return GW_OK;
    }
    snprintf(seat->node, sizeof seat->node, "%s",
             *variable(c->node) ? variable(c->node) : seat->identity.host);
    if (count_tasks(c, settings, seat, err) ||
        read_number(c->task, 0, seat->tasks - 1, &seat->task, err))
        return err->status;
    return name_run(c, settings, seat, err);
}

void gw_seat_leave(const gw_seat *seat)
{
    if (seat->used_pmi)
        gw_pmi_finalize();
}
