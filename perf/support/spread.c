#include "perf/support/spread.h"

#include <errno.h>
#include <stdlib.h>

#define STYLE (JSON_INDENT(2) | JSON_REAL_PRECISION(6))

static int compare(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

gw_spread gw_spread_of(double *samples, size_t count)
{
    if (!count)
        return (gw_spread){0};
    qsort(samples, count, sizeof *samples, compare);
    double median = (samples[(count - 1) / 2] + samples[count / 2]) / 2;
    return (gw_spread){count, median, samples[0], samples[count - 1]};
}

gw_spread gw_spread_of_array(const json_t *samples)
{
    size_t count = json_array_size(samples);
    double *numbers = count ? malloc(count * sizeof *numbers) : NULL;
    if (!numbers)
        return (gw_spread){0};
    for (size_t i = 0; i < count; i++)
        numbers[i] = json_number_value(json_array_get(samples, i));
    gw_spread spread = gw_spread_of(numbers, count);
    free(numbers);
    return spread;
}

json_t *gw_spread_json(gw_spread spread)
{
    return json_pack("{sI sf sf sf}", "count", (json_int_t)spread.count, "median", spread.median,
                     "min", spread.min, "max", spread.max);
}

void gw_perf_print_json(json_t *result)
{
    json_dumpf(result, stdout, STYLE);
    putchar('\n');
    json_decref(result);
}

gw_status gw_perf_save_json(const json_t *result, const char *path, gw_error *err)
{
    if (json_dump_file(result, path, STYLE))
        return gw_fail(err, GW_ERR_STORAGE, "cannot write %s: %s", path, gw_errno_text(errno));
    return GW_OK;
}
