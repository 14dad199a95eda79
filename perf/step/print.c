#include "perf/step/print.h"

#include "common/base/text.h"
#include "server/runtime/job_status.h"

static gw_words counted(const json_t *object, const char *key, const char *noun)
{
    gw_words words;
    double count = gw_number_at(object, key);
    snprintf(words.text, sizeof words.text, "%.0f %s%s", count, noun, count == 1 ? "" : "s");
    return words;
}

static gw_words time_at(const json_t *object, const char *key)
{
    gw_words words;
    snprintf(words.text, sizeof words.text, "%.3f ms", 1e3 * gw_number_at(object, key));
    return words;
}

static void print_heading(const json_t *result)
{
    if (*gw_text_at(result, "model"))
        printf("%s: ", gw_text_at(result, "model"));
    printf("%s of %s in %s, %s%s; %s and %s over %s, from %s memory\n\n",
           gw_size_text((uint64_t)gw_number_at(result, "size")).text, gw_text_at(result, "dtype"),
           counted(result, "tensors", "tensor").text, gw_text_at(result, "settings"),
           json_is_true(json_object_get(result, "two_phase")) ? ", in two phases" : "",
           counted(result, "trainers", "trainer").text, counted(result, "servers", "server").text,
           gw_text_at(result, "transport"), gw_text_at(result, "memory"));
}

static void print_breakdown(const json_t *breakdown)
{
    json_t *seconds = json_object_get(breakdown, "seconds"), *part;
    const json_t *cpu = json_object_get(breakdown, "cpu_seconds");
    const char *name;
    double step = 0;
    json_object_foreach (seconds, name, part)
        step += json_number_value(part);
    json_object_foreach (seconds, name, part)
        printf("  %-11s %s (%.0f%%)\n", name, time_at(seconds, name).text,
               100 * json_number_value(part) / step);
    printf("bottleneck  %s; the %s are the busiest, at %.0f%%\n",
           gw_text_at(breakdown, "bottleneck"), gw_text_at(breakdown, "busiest"),
           100 * gw_number_at(breakdown, "load"));
    printf("processor   trainers %s a step; servers %s (wire %s, accumulate %s, update %s)\n",
           time_at(cpu, "trainers").text, time_at(cpu, "servers").text, time_at(cpu, "wire").text,
           time_at(cpu, "accumulate").text, time_at(cpu, "update").text);
}

static void print_server(const json_t *server)
{
    printf("servers     %s at the peak, %.1f bytes a parameter; %.2f%% of a core each when idle\n",
           gw_size_text((uint64_t)gw_number_at(server, "peak_bytes")).text,
           gw_number_at(server, "bytes_per_parameter"),
           100 * gw_number_at(server, "idle_cpu_share"));
}

static void print_checkpoint(const json_t *checkpoint)
{
    const json_t *steps = json_object_get(checkpoint, "step_seconds");
    printf("checkpoint  %.3f s; the slowest of %s meanwhile took %s, %.2f times the median\n",
           gw_number_at(checkpoint, "seconds"), counted(steps, "count", "step").text,
           time_at(steps, "max").text, gw_number_at(checkpoint, "slowdown"));
}

void gw_step_print(const json_t *result)
{
    const json_t *step = json_object_get(result, "step_seconds"), *part;
    print_heading(result);
    printf("step        %s (median of %.0f; min %.3f, max %.3f)\n", time_at(step, "median").text,
           gw_number_at(step, "count"), 1e3 * gw_number_at(step, "min"),
           1e3 * gw_number_at(step, "max"));
    if ((part = json_object_get(result, "breakdown")))
        print_breakdown(part);
    printf("payload     %.2f Gb/s\n", gw_number_at(result, "payload_gbps"));
    if ((part = json_object_get(result, "iperf3")))
        printf("iperf3      %.2f Gb/s on %s; the payload moves at %.0f%% of that\n",
               gw_number_at(part, "gbps"), counted(part, "streams", "stream").text,
               100 * gw_number_at(part, "ratio"));
    if ((part = json_object_get(result, "server")))
        print_server(part);
    if ((part = json_object_get(result, "checkpoint")))
        print_checkpoint(part);
    puts(json_is_true(json_object_get(result, "checked")) ? "values      exact on every trainer"
                                                          : "values      not checked");
}
