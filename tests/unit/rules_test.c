/* Every rule over 100 steps, against its published algorithm in double precision. */
#include <math.h>

#include "tests/unit/check.h"
#include "tests/unit/kernels_cases.h"

enum { COUNT = 101, STEPS = 100, SUMMANDS = 3, SKIPPED = 2 };

/* One parameter of the reference. */
typedef struct exact {
    double value;
    double state[GW_STATE_PLANES];
} exact;

typedef struct run {
    size_t case_index;
    gw_options options;
    gw_dtype dtype;
    exact reference[COUNT];
    void *planes[GW_PLANE_COUNT];
    void *gradients[SUMMANDS];
} run;

static void exact_sgd(exact *x, const gw_hyper *hyper, double lr, double grad, int t)
{
    if (hyper->momentum != 0) {
        x->state[0] = t == 1 ? grad : hyper->momentum * x->state[0] + (1 - hyper->dampening) * grad;
        grad = hyper->nesterov ? grad + hyper->momentum * x->state[0] : x->state[0];
    }
    x->value -= lr * grad;
}

static void exact_adam(exact *x, const gw_options *options, double lr, double grad, int t)
{
    const double *betas = options->hyper.betas;
    x->state[0] = betas[0] * x->state[0] + (1 - betas[0]) * grad;
    x->state[1] = betas[1] * x->state[1] + (1 - betas[1]) * grad * grad;
    x->state[2] = fmax(x->state[2], x->state[1]);
    double m = x->state[0] / (1 - pow(betas[0], t));
    double v = x->state[options->amsgrad ? 2 : 1] / (1 - pow(betas[1], t));
    x->value -= lr * m / (sqrt(v) + options->hyper.eps);
}

static void exact_adagrad(exact *x, const gw_hyper *hyper, double lr, double grad, int t)
{
    x->state[0] += grad * grad;
    x->value -= lr / (1 + (t - 1) * hyper->lr_decay) * grad / (sqrt(x->state[0]) + hyper->eps);
}

static void exact_rmsprop(exact *x, const gw_options *options, double lr, double grad)
{
    const gw_hyper *hyper = &options->hyper;
    x->state[0] = hyper->alpha * x->state[0] + (1 - hyper->alpha) * grad * grad;
    x->state[2] = hyper->alpha * x->state[2] + (1 - hyper->alpha) * grad;
    double variance = x->state[0] - (options->centered ? x->state[2] * x->state[2] : 0);
    double move = grad / (sqrt(variance) + hyper->eps);
    if (hyper->momentum != 0)
        move = x->state[1] = hyper->momentum * x->state[1] + move;
    x->value -= lr * move;
}

static void exact_lion(exact *x, const gw_hyper *hyper, double lr, double grad)
{
    double blend = hyper->betas[0] * x->state[0] + (1 - hyper->betas[0]) * grad;
    x->value -= lr * ((blend > 0) - (blend < 0) + hyper->weight_decay * x->value);
    x->state[0] = hyper->betas[1] * x->state[0] + (1 - hyper->betas[1]) * grad;
}

/* `t` counts updates from 1. */
static void exact_step(exact *x, const gw_options *options, double lr, double mean, int t)
{
    const gw_hyper *hyper = &options->hyper;
    double grad = hyper->maximize ? -mean : mean, penalized = grad + hyper->weight_decay * x->value;
    switch (options->rule) {
    case GW_RULE_AVERAGE:
        x->value = mean;
        break;
    case GW_RULE_SGD:
        exact_sgd(x, hyper, lr, penalized, t);
        break;
    case GW_RULE_ADAM:
        exact_adam(x, options, lr, penalized, t);
        break;
    case GW_RULE_ADAMW:
        x->value -= lr * hyper->weight_decay * x->value;
        exact_adam(x, options, lr, grad, t);
        break;
    case GW_RULE_ADAGRAD:
        exact_adagrad(x, hyper, lr, penalized, t);
        break;
    case GW_RULE_RMSPROP:
        exact_rmsprop(x, options, lr, penalized);
        break;
    case GW_RULE_LION:
        exact_lion(x, hyper, lr, grad);
        break;
    default:
        CHECK_THAT(false, "%s has no reference", gw_rule_names[options->rule]);
    }
}

static void start(run *test)
{
    for (int plane = 0; plane < GW_PLANE_COUNT; plane++)
        if (has_plane(&test->options, test->dtype, plane))
            test->planes[plane] = calloc(COUNT, sizeof(float));
    for (int summand = 0; summand < SUMMANDS; summand++)
        test->gradients[summand] = calloc(COUNT, sizeof(float));

    for (size_t i = 0; i < COUNT; i++) {
        float value = random_unit();
        float squares = (float)test->options.initial_accumulator_value;
        test->reference[i] = (exact){value, {squares}};
        gw_element_set(test->dtype, test->planes[GW_PLANE_VALUES], i, value);
        if (test->planes[GW_PLANE_MASTER])
            gw_element_set(GW_F32, test->planes[GW_PLANE_MASTER], i, value);
        if (test->planes[GW_PLANE_STATE0])
            gw_element_set(GW_F32, test->planes[GW_PLANE_STATE0], i, squares);
    }
}

static void finish(run *test)
{
    for (int plane = 0; plane < GW_PLANE_COUNT; plane++)
        free(test->planes[plane]);
    for (int summand = 0; summand < SUMMANDS; summand++)
        free(test->gradients[summand]);
}

/* The schedule is SKIPPED steps ahead of the updates, as after steps that changed nothing. */
static void step_both(run *test, const gw_kernels *kernels, int updates)
{
    gw_update update = {.options = &test->options, .step = updates + SKIPPED, .updates = updates};
    gw_summand summands[SUMMANDS];
    double total[COUNT] = {0};
    for (int summand = 0; summand < SUMMANDS; summand++) {
        summands[summand] =
            (gw_summand){test->gradients[summand], (float)(1 + random_bits() % 12) / 4};
        update.weight += summands[summand].weight;
        for (size_t i = 0; i < COUNT; i++) {
            gw_element_set(test->dtype, test->gradients[summand], i, random_unit());
            total[i] += (double)summands[summand].weight *
                        gw_element_get(test->dtype, summands[summand].data, i);
        }
    }
    for (int plane = 0; plane < GW_PLANE_COUNT; plane++)
        update.in[plane] = update.out[plane] = test->planes[plane];
    kernels->update(&(gw_sum){COUNT, test->dtype, NULL, summands, SUMMANDS}, &update);

    double lr = gw_schedule_rate(&test->options.hyper, update.step);
    for (size_t i = 0; i < COUNT; i++)
        exact_step(&test->reference[i], &test->options, lr, total[i] / update.weight, updates + 1);
}

static void compare_plane(const run *test, gw_plane plane, int step)
{
    static const double rounding[GW_DTYPE_COUNT] = {[GW_F16] = 0x1p-11, [GW_BF16] = 0x1p-8};
    gw_dtype dtype = plane == GW_PLANE_VALUES ? test->dtype : GW_F32;
    for (size_t i = 0; i < COUNT; i++) {
        const exact *x = &test->reference[i];
        double expected = plane < GW_PLANE_STATE0 ? x->value : x->state[plane - GW_PLANE_STATE0];
        double found = gw_element_get(dtype, test->planes[plane], i);
        CHECK_THAT(fabs(found - expected) <= 2e-6 + (4e-6 + rounding[dtype]) * fabs(expected),
                   "case %zu, %s, step %d, plane %d, element %zu: %.9g, not %.9g", test->case_index,
                   gw_dtype_name(test->dtype), step, plane, i, found, expected);
    }
}

static void test_case(const gw_kernels *kernels, size_t index, gw_dtype dtype)
{
    run test = {.case_index = index, .options = cases[index], .dtype = dtype};
    start(&test);
    for (int step = 0; step < STEPS; step++) {
        /* Momentum is switched off for a while, as gw_set() may do. */
        test.options.hyper.momentum = step / 10 == 6 ? 0 : cases[index].hyper.momentum;
        step_both(&test, kernels, step);
        for (int plane = 0; plane < GW_PLANE_COUNT; plane++)
            if (test.planes[plane])
                compare_plane(&test, plane, step);
    }
    finish(&test);
}

/* The mean of `copies` equal summands is that summand, even if their sum is too large for the type.
 */
static void test_mean_is_exact(const gw_kernels *kernels, gw_dtype dtype, float value, int copies)
{
    void *data = malloc(COUNT * sizeof(float));
    void *mean = malloc(COUNT * sizeof(float));
    gw_summand *summands = calloc(copies, sizeof *summands);
    for (size_t i = 0; i < COUNT; i++)
        gw_element_set(dtype, data, i, value);
    for (int i = 0; i < copies; i++)
        summands[i] = (gw_summand){data, 1};

    gw_options options = {.rule = GW_RULE_AVERAGE};
    kernels->update(&(gw_sum){COUNT, dtype, NULL, summands, copies},
                    &(gw_update){.options = &options, .weight = (float)copies, .out = {mean}});
    CHECK_THAT(memcmp(mean, data, COUNT * gw_dtype_size(dtype)) == 0, "%d copies of %g in %s",
               copies, value, gw_dtype_name(dtype));
    free(data);
    free(mean);
    free(summands);
}

static void test_kernels(const gw_kernels *kernels)
{
    static const float values[] = {3, 40000, -0.0f, 0x1p-24f, 0x1p-149f};
    for (int dtype = 0; dtype < GW_DTYPE_COUNT; dtype++) {
        for (size_t index = 0; index < CASES; index++)
            test_case(kernels, index, dtype);
        for (size_t i = 0; i < sizeof values / sizeof *values; i++)
            for (int copies = 1; copies <= 100; copies++)
                test_mean_is_exact(kernels, dtype, values[i], copies);
    }
}

static void test_every_rule_has_a_case(void)
{
    for (uint32_t rule = 0; rule < GW_RULE_COUNT; rule++) {
        size_t index = 0;
        while (index < CASES && cases[index].rule != rule)
            index++;
        CHECK_THAT(index < CASES, "kernels_cases.h has nothing for %s", gw_rule_names[rule]);
    }
}

int main(void)
{
    test_every_rule_has_a_case();
    test_kernels(gw_kernels_find("scalar"));
    test_kernels(gw_kernels_find("auto"));
    return 0;
}
