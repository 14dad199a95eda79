/* What the tests of the rules and of the kernels share: settings to try, and random numbers. */
#ifndef GW_TESTS_KERNELS_CASES_H
#define GW_TESTS_KERNELS_CASES_H

#include "common/config/rules.h"
#include "server/optim/kernels.h"

#define SGD(...)                                                                                   \
    {                                                                                              \
        .rule = GW_RULE_SGD, .hyper = {.lr = 0.05, __VA_ARGS__ }                                   \
    }
#define ADAGRAD(start, ...)                                                                        \
    {                                                                                              \
        .rule = GW_RULE_ADAGRAD, .initial_accumulator_value = start, .hyper = {                    \
            .lr = 0.05,                                                                            \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define ADAM(which, ams, ...)                                                                      \
    {                                                                                              \
        .rule = GW_RULE_##which, .amsgrad = ams, .hyper = {.lr = 0.02, __VA_ARGS__ }               \
    }
#define RMSPROP(centre, ...)                                                                       \
    {                                                                                              \
        .rule = GW_RULE_RMSPROP, .centered = centre, .hyper = {.lr = 0.01, __VA_ARGS__ }           \
    }
#define LION(...)                                                                                  \
    {                                                                                              \
        .rule = GW_RULE_LION, .hyper = {.lr = 0.01, __VA_ARGS__ }                                  \
    }

static const gw_options cases[] = {
    {.rule = GW_RULE_AVERAGE},
    SGD(.momentum = 0),
    SGD(.weight_decay = 0.1, .maximize = true),
    SGD(.momentum = 0.9),
    SGD(.momentum = 0.8, .dampening = 0.3, .weight_decay = 0.05),
    SGD(.momentum = 0.9, .nesterov = true),
    SGD(.momentum = 0.5, .nesterov = true, .weight_decay = 0.1, .maximize = true),
    SGD(.momentum = 0.9, .warmup = 10, .schedule = GW_SCHEDULE_COSINE, .steps = 90),
    ADAM(ADAM, false, .betas = {0.9, 0.999}, .eps = 1e-8),
    ADAM(ADAM, false, .betas = {0.3, 0.9}, .eps = 0.1, .weight_decay = 0.1),
    ADAM(ADAM, false, .betas = {0, 0}, .eps = 0.1),
    ADAM(ADAM, true, .betas = {0.9, 0.8}, .eps = 1e-8),
    ADAM(ADAM, true, .betas = {0.8, 0.9}, .eps = 1e-3, .weight_decay = 0.2, .maximize = true),
    ADAM(ADAMW, false, .betas = {0.9, 0.999}, .eps = 1e-8, .weight_decay = 0.1),
    ADAM(ADAMW, true, .betas = {0.9, 0.8}, .eps = 0.01, .weight_decay = 0.3, .maximize = true),
    ADAM(ADAMW, false, .betas = {0.9, 0.95}, .eps = 1e-8, .weight_decay = 0.5, .warmup = 20,
         .schedule = GW_SCHEDULE_LINEAR, .steps = 120),
    ADAGRAD(0, .eps = 1e-10),
    ADAGRAD(0.5, .eps = 0.1, .lr_decay = 0.05),
    ADAGRAD(0.1, .eps = 1e-10, .weight_decay = 0.1, .maximize = true),
    ADAGRAD(0, .eps = 1e-10, .lr_decay = 0.01, .schedule = GW_SCHEDULE_STEP, .step_size = 30,
            .gamma = 0.5),
    RMSPROP(false, .alpha = 0.99, .eps = 1e-8),
    RMSPROP(false, .alpha = 0.9, .eps = 0.1, .momentum = 0.5, .weight_decay = 0.1),
    RMSPROP(true, .alpha = 0.95, .eps = 1e-3, .maximize = true),
    RMSPROP(true, .alpha = 0.9, .eps = 0.1, .momentum = 0.6, .weight_decay = 0.05, .warmup = 9),
    LION(.betas = {0.9, 0.99}),
    LION(.betas = {0.95, 0.8}, .weight_decay = 0.5, .maximize = true),
    LION(.betas = {0, 0}, .weight_decay = 0.1, .schedule = GW_SCHEDULE_COSINE, .steps = 90),
};

enum { CASES = sizeof cases / sizeof *cases };

static inline bool has_plane(const gw_options *options, gw_dtype dtype, gw_plane plane)
{
    if (plane == GW_PLANE_MASTER)
        return dtype != GW_F32 && options->rule != GW_RULE_AVERAGE;
    return plane == GW_PLANE_VALUES || gw_state_in_use(options, plane);
}

/* The same sequence on every machine. */
static inline uint32_t random_bits(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 32);
}

/* From -1 to 1. */
static inline float random_unit(void)
{
    return (float)(random_bits() >> 8) * 0x1p-23f - 1;
}

#endif
