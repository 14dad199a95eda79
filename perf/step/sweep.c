#include "perf/step/sweep.h"

#include "perf/step/stepper.h"
#include "server/runtime/job_status.h"

static const char *const placements[] = {"out_of_place", "in_place"};

static gw_status combine_times(gw_stepper *s, double *seconds)
{
    static const gw_reduction reductions[] = {GW_REDUCE_SUM, GW_REDUCE_MEAN, GW_REDUCE_MIN,
                                              GW_REDUCE_MAX};
    uint64_t average = s->options->average;
    if (average == GW_RANK_ZERO && gw_rank(s->client))
        *seconds = 0;
    return gw_perf_call(gw_all_reduce(s->client, seconds, 1, reductions[average]), s->err);
}

static gw_status time_and_check(gw_stepper *s, double *seconds, double *wrong)
{
    uint64_t own;
    if (gw_stepper_run(s, s->options->warmup))
        return s->err->status;
    gw_time start = gw_clock();
    if (gw_stepper_run(s, s->options->iters))
        return s->err->status;
    *seconds = gw_seconds(gw_clock() - start) / (double)s->options->iters;
    if (combine_times(s, seconds) || gw_stepper_check(s, &own))
        return s->err->status;
    *wrong = (double)own;
    return gw_perf_call(gw_all_reduce(s->client, wrong, 1, GW_REDUCE_SUM), s->err);
}

static gw_status measure(gw_stepper s, uint64_t size, bool in_place, json_t *row)
{
    double seconds = 0, wrong = 0, n = gw_trainers(s.client);
    bool failed = gw_stepper_open(&s, size, in_place) || time_and_check(&s, &seconds, &wrong) ||
                  gw_stepper_drop(&s);
    gw_stepper_close(&s);
    if (failed)
        return s.err->status;
    double algbw = (double)size / seconds / 1e9;
    json_object_set_new(
        row, placements[in_place],
        json_pack("{sf sf sf so}", "time", 1e6 * seconds, "alg_bw", algbw, "bus_bw",
                  algbw * 2 * (n - 1) / n, "nwrong",
                  s.options->check ? json_integer((json_int_t)wrong) : json_null()));
    return GW_OK;
}

gw_status gw_sweep_work(gw_client *client, const void *options, json_t *result, gw_error *err)
{
    const gw_stepper fresh = {.client = client, .options = options, .err = err};
    const gw_step_options *o = options;
    size_t element = gw_dtype_size((gw_dtype)o->dtype);
    json_t *rows = json_array();
    json_object_set_new(result, "sweep", rows);
    for (uint64_t size = o->minbytes; size <= o->maxbytes;
         size = o->stepfactor > 1 ? size * o->stepfactor : size + o->stepbytes) {
        uint64_t count = size / element, bytes = count * element;
        json_t *row = json_pack("{sI sI}", "size", (json_int_t)bytes, "count", (json_int_t)count);
        json_array_append_new(rows, row);
        if (measure(fresh, bytes, false, row) || measure(fresh, bytes, true, row))
            return err->status;
    }
    return GW_OK;
}

static void print_row(const json_t *result, const json_t *row)
{
    const char *dtype = gw_text_at(result, "dtype");
    printf("%12.0f  %12.0f  %8s  %6s  %6d", gw_number_at(row, "size"), gw_number_at(row, "count"),
           strcmp(dtype, "fp32") == 0   ? "float"
           : strcmp(dtype, "fp16") == 0 ? "half"
                                        : "bfloat16",
           strcmp(gw_text_at(result, "rule"), "average") == 0 ? "avg" : gw_text_at(result, "rule"),
           -1);
    for (int i = 0; i < 2; i++) {
        const json_t *half = json_object_get(row, placements[i]);
        double time = gw_number_at(half, "time");
        printf("  %7.*f  %6.2f  %6.2f",
               time >= 1e4   ? 0
               : time >= 100 ? 1
                             : 2,
               time, gw_number_at(half, "alg_bw"), gw_number_at(half, "bus_bw"));
        if (json_is_null(json_object_get(half, "nwrong")))
            printf("  %5s", "N/A");
        else
            printf("  %5.0f", gw_number_at(half, "nwrong"));
    }
    putchar('\n');
}

void gw_sweep_print(const json_t *result)
{
    const json_t *row;
    size_t i;
    printf("# trainers %.0f servers %.0f transport %s memory %s tensors %.0f settings: %s\n#\n",
           gw_number_at(result, "trainers"), gw_number_at(result, "servers"),
           gw_text_at(result, "transport"), gw_text_at(result, "memory"),
           gw_number_at(result, "tensors"), gw_text_at(result, "settings"));
    printf("#%74s%31s\n", "out-of-place", "in-place");
    puts("#       size         count      type   redop    root"
         "     time   algbw   busbw #wrong     time   algbw   busbw #wrong\n"
         "#        (B)    (elements)                          "
         "     (us)  (GB/s)  (GB/s)            (us)  (GB/s)  (GB/s)");
    json_array_foreach (json_object_get(result, "sweep"), i, row)
        print_row(result, row);
    double wrong = gw_number_at(result, "wrong");
    printf("# Out of bounds values : %.0f %s\n# Avg bus bandwidth    : %g\n#\n", wrong,
           wrong ? "FAILED" : "OK", gw_number_at(result, "average_bus_bw"));
}

void gw_sweep_summarize(const json_t *rows, json_t *result)
{
    const json_t *row;
    size_t i;
    double wrong = 0, bus = 0;
    json_array_foreach (rows, i, row) {
        for (int k = 0; k < 2; k++) {
            wrong += gw_number_at(json_object_get(row, placements[k]), "nwrong");
            bus += gw_number_at(json_object_get(row, placements[k]), "bus_bw");
        }
    }
    json_object_set_new(result, "sweep", json_deep_copy(rows));
    json_object_set_new(result, "wrong", json_integer((json_int_t)wrong));
    json_object_set_new(result, "average_bus_bw",
                        json_real(bus / 2 / (double)json_array_size(rows)));
}
