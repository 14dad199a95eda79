/* The part of preparing an update that is the same for every rule. */
#include "server/optim/pass.h"

#include <math.h>

/* Dividing by a power of two and multiplying by its inverse round the same real number. */
static void prepare_mean(gw_pass *pass, float weight)
{
    bool power_of_two = (gw_float_bits(weight) & 0x007fffff) == 0 && isnormal(weight);
    pass->divide = !power_of_two;
    pass->scale = power_of_two ? 1 / weight : weight;
}

static void prepare_planes(gw_pass *pass, const gw_update *update, gw_dtype dtype)
{
    gw_plane master = dtype == GW_F32 ? GW_PLANE_VALUES : GW_PLANE_MASTER;
    pass->master_in = update->in[master];
    pass->master_out = update->out[master];
    pass->values = update->out[GW_PLANE_VALUES];
    for (int i = 0; i < GW_STATE_PLANES; i++) {
        pass->state_in[i] = update->in[GW_PLANE_STATE0 + i];
        pass->state_out[i] = update->out[GW_PLANE_STATE0 + i];
    }
    for (int i = 0; i < GW_PLANE_COUNT && update->options->rule != GW_RULE_AVERAGE; i++)
        pass->given[i] = update->overflowed >> i & 1 ? NULL : update->in[i];
}

/* State that is out of use stays as it is, overflowed or not. */
static void carry_unused_state(const gw_update *update, size_t count, uint32_t *overflowed)
{
    for (gw_plane plane = GW_PLANE_STATE0; plane < GW_PLANE_COUNT; plane++) {
        if (!update->out[plane] || gw_state_in_use(update->options, plane))
            continue;
        *overflowed |= update->overflowed & 1U << plane;
        if (update->out[plane] != update->in[plane])
            memcpy(update->out[plane], update->in[plane], count * sizeof(float));
    }
}

gw_pass gw_pass_prepare(const gw_sum *sum, const gw_update *update, uint32_t *overflowed)
{
    const gw_options *options = update->options;
    bool ascends = options->hyper.maximize && options->rule != GW_RULE_AVERAGE;
    gw_pass pass = {.kind = options->rule, .overflowed = overflowed};
    prepare_planes(&pass, update, sum->dtype);
    prepare_mean(&pass, ascends ? -update->weight : update->weight);
    carry_unused_state(update, sum->count, overflowed);
    return pass;
}
