/*
 * Turns settings into a pass's factors. As in PyTorch, they are found in double and rounded once.
 */
#include "server/rules/pass.h"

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

static void prepare_sgd(gw_pass *pass, const gw_update *update, double lr, size_t count)
{
    const gw_hyper *hyper = &update->options->hyper;
    pass->kind = GW_PASS_SGD;
    pass->rate = (float)-lr;
    pass->sgd = (gw_sgd_pass){
        .has_momentum = pass->state_out[0] && hyper->momentum != 0,
        .first = update->updates == 0,
        .nesterov = hyper->nesterov,
        .momentum = (float)hyper->momentum,
        .gain = (float)(1 - hyper->dampening),
    };
    if (hyper->momentum != 0)
        return;
    *pass->overflowed |= update->overflowed & 1U << GW_PLANE_STATE0;
    if (pass->state_out[0] && pass->state_out[0] != pass->state_in[0])
        memcpy(pass->state_out[0], pass->state_in[0], count * sizeof(float));
}

static void prepare_adam(gw_pass *pass, const gw_update *update, double lr)
{
    const gw_hyper *hyper = &update->options->hyper;
    double step = (double)update->updates + 1;
    float blend = (float)(1 - hyper->betas[0]);
    bool from_gradient = blend >= 0.5f; /* torch.lerp starts at the nearer end */
    pass->kind = GW_PASS_ADAM;
    pass->rate = (float)(-lr / (1 - pow(hyper->betas[0], step)));
    pass->adam = (gw_adam_pass){
        .amsgrad = update->options->amsgrad,
        .from_gradient = from_gradient,
        .blend = from_gradient ? blend - 1 : blend,
        .beta2 = (float)hyper->betas[1],
        .gain2 = (float)(1 - hyper->betas[1]),
        .correction = (float)sqrt(1 - pow(hyper->betas[1], step)),
        .shrink = 1,
    };
    if (update->options->rule == GW_RULE_ADAMW) {
        pass->adam.shrink = (float)(1 - lr * hyper->weight_decay);
        pass->decay = 0;
    }
}

static void prepare_adagrad(gw_pass *pass, const gw_update *update, double lr)
{
    pass->kind = GW_PASS_ADAGRAD;
    pass->rate = (float)(-lr / (1 + (double)update->updates * update->options->hyper.lr_decay));
}

gw_pass gw_pass_prepare(const gw_sum *sum, const gw_update *update, uint32_t *overflowed)
{
    const gw_options *options = update->options;
    gw_pass pass = {.kind = GW_PASS_AVERAGE, .overflowed = overflowed};
    prepare_planes(&pass, update, sum->dtype);
    if (options->rule == GW_RULE_AVERAGE) {
        prepare_mean(&pass, update->weight);
        return pass;
    }

    prepare_mean(&pass, options->hyper.maximize ? -update->weight : update->weight);
    pass.decay = (float)options->hyper.weight_decay;
    pass.eps = (float)options->hyper.eps;
    double lr = gw_schedule_rate(&options->hyper, update->step);
    if (options->rule == GW_RULE_SGD)
        prepare_sgd(&pass, update, lr, sum->count);
    else if (options->rule == GW_RULE_ADAGRAD)
        prepare_adagrad(&pass, update, lr);
    else
        prepare_adam(&pass, update, lr);
    return pass;
}
