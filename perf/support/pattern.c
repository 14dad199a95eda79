#include "perf/support/pattern.h"

#include "common/config/options.h"
#include "server/optim/kernels.h"

enum { PERIOD = GW_PATTERN_PERIOD };

/*
 * The gradients are exact in every type, and so is any sum in fp32: arrival order does not matter.
 */
static float gradient_at(int rank, size_t index)
{
    return (float)((index % PERIOD + 37 * (size_t)rank) % PERIOD + 1) / 256;
}

void gw_pattern_gradient(gw_dtype dtype, int rank, void *gradient, size_t count)
{
    for (size_t i = 0; i < count; i++)
        gw_element_set(dtype, gradient, i, gradient_at(rank, i));
}

static void run_reference(const gw_spec *spec, const gw_history *history,
                          float planes[GW_PLANE_COUNT][PERIOD])
{
    gw_dtype dtype = (gw_dtype)spec->dtype;
    float total[PERIOD] = {0};
    for (int rank = 0; rank < history->trainers; rank++)
        for (size_t i = 0; i < PERIOD; i++)
            total[i] += gradient_at(rank, i);

    const gw_sum sum = {.count = PERIOD, .dtype = dtype, .partial = total};
    gw_update update = {.options = &spec->options, .weight = (float)history->trainers};
    for (int plane = 0; plane < GW_PLANE_COUNT; plane++)
        if (gw_plane_name(spec, (gw_plane)plane))
            update.in[plane] = update.out[plane] = planes[plane];
    const gw_kernels *kernels = gw_kernels_find("scalar");
    for (; update.step < history->steps; update.updates = ++update.step) {
        kernels->update(&sum, &update);
        for (size_t i = 0; history->in_place && i < PERIOD; i++) {
            total[i] = 0;
            for (int rank = 0; rank < history->trainers; rank++)
                total[i] += gw_element_get(dtype, planes[GW_PLANE_VALUES], i);
        }
    }
}

gw_status gw_pattern_expect(const gw_history *history, gw_expected *expected, gw_error *err)
{
    gw_spec spec = {.dtype = history->dtype};
    if (gw_options_parse(history->settings, &spec.options, err))
        return err->status;
    expected->dtype = history->dtype;
    spec.dtype = expected->precision = gw_wire_dtype(&spec);
    spec.options.wire = 0; /* a narrow wire gives what a tensor of that type would */
    float planes[GW_PLANE_COUNT][PERIOD] = {0};
    run_reference(&spec, history, planes);
    for (size_t i = 0; i < PERIOD; i++)
        expected->values[i] = gw_element_get(expected->precision, planes[GW_PLANE_VALUES], i);
    return GW_OK;
}

static float rounded(gw_dtype precision, float value)
{
    return precision == GW_F16    ? gw_f16_to_float(gw_float_to_f16(value))
           : precision == GW_BF16 ? gw_bf16_to_float(gw_float_to_bf16(value))
                                  : value;
}

uint64_t gw_pattern_count_wrong(const gw_expected *expected, const void *values, size_t count,
                                gw_error *err)
{
    uint64_t wrong = 0;
    for (size_t i = 0, phase = 0; i < count; i++, phase = phase + 1 < PERIOD ? phase + 1 : 0) {
        float got = gw_element_get(expected->dtype, values, i), due = expected->values[phase];
        if (got != due && rounded(expected->precision, got) != due && !wrong++)
            gw_error_set(err, GW_ERR_MISMATCH, "element %zu is %.9g instead of %.9g", i, got, due);
    }
    return wrong;
}
