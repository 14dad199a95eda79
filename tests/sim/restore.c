#include "tests/sim/restore.h"

#include "tests/sim/iterations.h"
#include "tests/sim/ledger/tags.h"
#include "tests/sim/ledger/writes.h"
#include "tests/sim/plan.h"
#include "tests/sim/rows.h"
#include "tests/sim/tally.h"

enum { MAX_RANKS = 32 };

/* The first job's last checkpoint, copied because sim_alloc() lasts for only one job. */
static struct {
    gw_manifest manifest;
    gw_ckpt_tensor stored[SIM_MAX_TENSORS];
    sim_tensor tensors[SIM_MAX_TENSORS];
    uint32_t rows[SIM_MAX_TENSORS];
    gw_ckpt_attached attached[MAX_RANKS];
    sim_attached states[MAX_RANKS];
} kept;

static sim_writes contents[SIM_MAX_TENSORS];

void sim_restore_forget(void)
{
    kept.manifest = (gw_manifest){0};
}

void sim_restore_keep(const gw_manifest *committed)
{
    if (plan.restores || plan.rounds || plan.large)
        return;
    kept.manifest = *committed;
    kept.manifest.tensors = kept.stored;
    kept.manifest.attached = kept.attached;
    kept.manifest.parts = NULL;
    kept.manifest.part_count = 0;
    for (size_t i = 0; i < committed->tensor_count; i++) {
        uint32_t tensor = sim_tensor_of(&committed->tensors[i].spec);
        kept.tensors[i] = plan.tensors[tensor];
        kept.rows[i] = sim_rows_saved(tensor);
        kept.stored[i] = committed->tensors[i];
        kept.stored[i].spec.name = kept.tensors[i].name;
    }
    for (size_t i = 0; i < committed->attached_count; i++) {
        kept.attached[i] = committed->attached[i];
        kept.attached[i].data =
            memcpy(&kept.states[i], committed->attached[i].data, sizeof(sim_attached));
    }
}

bool sim_restore_possible(void)
{
    return kept.manifest.tensor_count;
}

void sim_restore_plan(void)
{
    plan.tensor_count = (uint32_t)kept.manifest.tensor_count;
    for (uint32_t i = 0; i < plan.tensor_count; i++) {
        sim_tensor *tensor = &plan.tensors[i];
        *tensor = (sim_tensor){.spec = kept.tensors[i].spec,
                               .rule = kept.tensors[i].rule,
                               .initialized = true,
                               .first_step = kept.stored[i].step,
                               .first_lr = kept.stored[i].hyper.lr};
        tensor->spec.name = memcpy(tensor->name, kept.tensors[i].name, sizeof tensor->name);
    }
}

void sim_restore_begin(void)
{
    for (uint32_t i = 0; i < plan.tensor_count; i++) {
        if (sim_is_table(i))
            sim_rows_restore(i, kept.rows[i]);
        else
            contents[i] = sim_ledger_restore(i);
    }
    tally.restores++;
}

void sim_restore_configure(gw_coordinator_config *config)
{
    config->restore = &kept.manifest;
    config->restore_path = "earlier";
}

static gw_status read_plane(gw_engine_host *host, const char *source, const gw_spec *spec,
                            gw_plane plane, uint64_t first, uint64_t count, void *out,
                            uint64_t *updates, gw_error *err)
{
    const sim_writes *stored = &contents[sim_tensor_of(spec)];
    (void)host, (void)source, (void)err;
    sim_write_tags(out, stored->of[sim_part_of(plane)], first, count);
    *updates = sim_count_for(stored->of[SIM_COUNT]);
    return GW_OK;
}

static gw_status read_bucket(gw_engine_host *host, const char *source, const gw_spec *spec,
                             uint32_t bucket, gw_bucket_reader *reader, gw_error *err)
{
    (void)host, (void)source;
    return sim_rows_read_bucket(sim_tensor_of(spec), bucket, reader, err);
}

void sim_restore_equip(gw_engine_host *host)
{
    host->read = read_plane;
    host->read_bucket = read_bucket;
}

bool sim_restore_attached(uint32_t rank, gw_bytes state)
{
    for (size_t i = 0; plan.restores && i < kept.manifest.attached_count; i++)
        if (kept.attached[i].rank == rank)
            return state.size == sizeof(sim_attached) &&
                   !memcmp(state.data, &kept.states[i], state.size);
    return !state.size;
}
