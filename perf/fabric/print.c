#include "perf/fabric/print.h"

#include <string.h>

#include "common/base/text.h"
#include "perf/support/spread.h"
#include "server/runtime/job_status.h"

#define RULE                                                                                       \
    "---------------------------------------------------------------------------------------"

static double unit(const gw_fabric_options *options)
{
    return options->report_gbits ? 1 : GW_MIB_PER_GB;
}

/* Escapes the text, because the server prints what a client sent. */
static gw_words text_at(const json_t *info, const char *key)
{
    gw_words words;
    gw_escape(words.text, sizeof words.text, gw_text_at(info, key));
    return words;
}

static const char *on_or_off(const json_t *info, const char *key)
{
    return json_is_true(json_object_get(info, key)) ? "ON" : "OFF";
}

static void print_columns(const gw_fabric_options *options, bool timed)
{
    const char *per_second = options->report_gbits ? "Gb/sec" : "MiB/sec";
    if (!options->test->latency)
        printf(" #bytes     #iterations    BW peak[%s]    BW average[%s]   MsgRate[Mpps]\n",
               per_second, per_second);
    else if (timed)
        puts(" #bytes        #iterations       t_avg[usec]    tps average");
    else
        puts(" #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    "
             "t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec] ");
}

void gw_fabric_print_heading(const gw_fabric_options *options, const json_t *info)
{
    if (options->output)
        return;
    printf(RULE "\n%20s%s\n", "", options->test->title);
    printf(" Transport type  : %-12s Memory         : %s\n", text_at(info, "Transport_type").text,
           text_at(info, "Memory").text);
    if (*gw_text_at(info, "Device"))
        printf(" Device          : %s\n", text_at(info, "Device").text);
    printf(" Clients         : %-12.0f Engines        : %.0f\n", gw_number_at(info, "Clients"),
           gw_number_at(info, "Engines"));
    printf(" TX depth        : %-12.0f Streams        : %.0f\n", gw_number_at(info, "TX_depth"),
           gw_number_at(info, "Streams"));
    printf(" Bidirectional   : %-12s Chunk size     : %.0f[B]\n", on_or_off(info, "Bidirectional"),
           gw_number_at(info, "Chunk_size"));
    printf(" Verified        : %s\n", on_or_off(info, "Verified"));
    if (options->test->latency)
        puts(" Latency         : the whole round trip");
    puts(RULE);
    print_columns(options, gw_number_at(info, "Duration") > 0);
}

static void print_latency(const json_t *row)
{
    if (json_object_get(row, "tps_average"))
        printf(" %-7.0f       %.0f            %-7.2f        %-7.2f\n", gw_number_at(row, "MsgSize"),
               gw_number_at(row, "n_iterations"), gw_number_at(row, "t_avg"),
               gw_number_at(row, "tps_average"));
    else
        printf(" %-7.0f %-14.0f %-14.2f %-12.2f %-18.2f %-14.2f %-15.2f %-22.2f %-7.2f\n",
               gw_number_at(row, "MsgSize"), gw_number_at(row, "n_iterations"),
               gw_number_at(row, "t_min"), gw_number_at(row, "t_max"),
               gw_number_at(row, "t_typical"), gw_number_at(row, "t_avg"),
               gw_number_at(row, "t_stdev"), gw_number_at(row, "percentile_99"),
               gw_number_at(row, "percentile_99.9"));
}

void gw_fabric_print_row(const gw_fabric_options *options, const json_t *row)
{
    double average = unit(options) * gw_number_at(row, "BW_average");
    if (options->output)
        printf("%f\n", options->output == GW_PRINT_BANDWIDTH ? average
                       : options->output == GW_PRINT_RATE    ? gw_number_at(row, "MsgRate")
                                                             : gw_number_at(row, "t_avg"));
    else if (options->test->latency)
        print_latency(row);
    else
        printf(" %-7.0f    %-10.0f       %-7.*f            %-7.*f\t\t   %-7.6f\n",
               gw_number_at(row, "MsgSize"), gw_number_at(row, "n_iterations"), average < 1 ? 6 : 2,
               unit(options) * gw_number_at(row, "BW_peak"), average < 1 ? 6 : 2, average,
               gw_number_at(row, "MsgRate"));
    fflush(stdout);
}

static void convert_rates(const gw_fabric_options *options, json_t *row)
{
    const char *key;
    json_t *value;
    json_object_foreach (row, key, value)
        if (strncmp(key, "BW_", 3) == 0)
            json_real_set(value, unit(options) * json_number_value(value));
}

gw_status gw_fabric_finish(const gw_fabric_options *options, const json_t *report, gw_error *err)
{
    const json_t *rows = json_object_get(report, "all_results");
    const json_t *last = json_array_get(rows, json_array_size(rows) - 1);
    if (!options->output)
        puts(RULE);
    if (!options->output && json_object_get(last, "BW_slowest_client"))
        printf(" The rates are all clients' together. Each had from %.2f to %.2f.\n",
               unit(options) * gw_number_at(last, "BW_slowest_client"),
               unit(options) * gw_number_at(last, "BW_fastest_client"));
    fflush(stdout);
    if (!options->out_json)
        return GW_OK;
    json_t *file = json_deep_copy(report), *row;
    size_t i;
    json_array_foreach (json_object_get(file, "all_results"), i, row) {
        convert_rates(options, row);
        json_object_set(file, "results", row);
    }
    gw_status status = gw_perf_save_json(file, options->out_json_file, err);
    json_decref(file);
    return status;
}
