#include "perf/pattern.h"

#include <inttypes.h>

#include "server/rules/rules.h"

enum { PERIOD = 251 };

/* Exact in every type, and so is any sum of them in fp32: the order of arrival does not matter. */
static float gradient_at(int rank, size_t index)
{
    return (float)((index % PERIOD + 37 * (size_t)rank) % PERIOD + 1) / 256;
}

void gw_pattern_gradient(gw_dtype dtype, int rank, void *gradient, size_t count)
{
    for (size_t i = 0; i < count; i++)
        gw_element_set(dtype, gradient, i, gradient_at(rank, i));
}

static void run_reference(const gw_spec *spec, int trainers, uint64_t steps,
                          float planes[GW_PLANE_COUNT][PERIOD])
{
    float total[PERIOD] = {0};
    for (int rank = 0; rank < trainers; rank++)
        for (size_t i = 0; i < PERIOD; i++)
            total[i] += gradient_at(rank, i);

    const gw_sum sum = {.count = PERIOD, .dtype = (gw_dtype)spec->dtype, .partial = total};
    gw_update update = {.options = &spec->options, .weight = (float)trainers};
    for (int plane = 0; plane < GW_PLANE_COUNT; plane++)
        if (gw_plane_name(spec, (gw_plane)plane))
            update.in[plane] = update.out[plane] = planes[plane];
    const gw_kernels *kernels = gw_kernels_find("scalar");
    for (; update.step < steps; update.updates = ++update.step)
        kernels->update(&sum, &update);
}

gw_status gw_pattern_verify(gw_dtype dtype, const char *settings, int trainers, uint64_t steps,
                            const void *values, size_t count, gw_error *err)
{
    gw_spec spec = {.dtype = dtype};
    if (gw_options_parse(settings, &spec.options, err))
        return err->status;
    float planes[GW_PLANE_COUNT][PERIOD] = {0};
    run_reference(&spec, trainers, steps, planes);
    for (size_t i = 0; i < count; i++) {
        float got = gw_element_get(dtype, values, i);
        float expected = gw_element_get(dtype, planes[GW_PLANE_VALUES], i % PERIOD);
        if (got != expected)
            return gw_fail(err, GW_ERR_MISMATCH,
                           "after %" PRIu64 " steps, element %zu is %.9g instead of %.9g", steps, i,
                           got, expected);
    }
    return GW_OK;
}
