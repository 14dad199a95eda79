#include "tools/cli/status_text.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "server/runtime/job_status.h"

enum { TENSORS_SHOWN = 20, RANKS_IN_BRIEF = 16, SITES_SHOWN = 12, STRAGGLERS_SHOWN = 3 };
/*
 * Percentages of the time, from which a rank counts as a straggler and an engine as the bottleneck.
 */
enum { STRAGGLING = 20, SATURATED = 80 };

typedef struct shown {
    char text[GW_ERROR_BYTES];
} shown;

static shown text_of(const json_t *object, const char *key)
{
    shown safe;
    gw_escape(safe.text, sizeof safe.text, gw_text_at(object, key));
    return safe;
}

static unsigned long long count_of(const json_t *object, const char *key)
{
    return (unsigned long long)json_integer_value(json_object_get(object, key));
}

static gw_words size_of(const json_t *object, const char *key)
{
    return gw_size_text((uint64_t)gw_number_at(object, key));
}

static double awaited_percent(const json_t *trainer)
{
    return 100 * gw_number_at(trainer, "awaited_share");
}

static double busy_percent(const json_t *server)
{
    return 100 * (gw_number_at(server, "accumulate_share") + gw_number_at(server, "update_share") +
                  gw_number_at(server, "wire_share"));
}

/* ---- Members ---- */

static void print_member(FILE *out, const json_t *member, const char *role, const char *number)
{
    shown reason = text_of(member, "transport_reason");
    fprintf(out, "%-6s %-4llu %-7s", role, count_of(member, number), text_of(member, "state").text);
    if (count_of(member, "pid"))
        fprintf(out, " host %s, pid %llu", text_of(member, "host").text, count_of(member, "pid"));
    if (gw_number_at(member, "awaited_seconds") >= 0.05)
        fprintf(out, ", awaited %.0f%% (%.1fs in all)", awaited_percent(member),
                gw_number_at(member, "awaited_seconds"));
    if (*text_of(member, "transport").text)
        fprintf(out, ", %s", text_of(member, "transport").text);
    if (*reason.text)
        fprintf(out, " (%s)", reason.text);
    fputs(json_is_true(json_object_get(member, "in_barrier")) ? ", in a barrier\n" : "\n", out);
}

static void print_server(FILE *out, const json_t *server)
{
    print_member(out, server, "server", "index");
    if (!count_of(server, "engines"))
        return;
    fprintf(out, "%20sat %s, engines %llu, model %s, in %s, out %s, late pushes %llu\n", "",
            text_of(server, "address").text, count_of(server, "engines"),
            size_of(server, "model_bytes").text, size_of(server, "bytes_in").text,
            size_of(server, "bytes_out").text, count_of(server, "late_pushes"));
    if (gw_is_in_state(server, "live"))
        fprintf(out, "%20sowns %llu partitions, backs up %llu%s\n", "",
                count_of(server, "partitions"), count_of(server, "backups"),
                json_is_true(json_object_get(server, "draining")) ? ", draining" : "");
    fprintf(out, "%20sin %s/s, out %s/s, busy %.0f%%, resident %s, held %s\n", "",
            size_of(server, "bytes_in_per_second").text,
            size_of(server, "bytes_out_per_second").text, busy_percent(server),
            size_of(server, "resident_bytes").text, size_of(server, "held_bytes").text);
}

/* Scores a trainer for the brief list: the dead come first, and then the most awaited. */
static double concern(const json_t *trainer)
{
    return gw_is_in_state(trainer, "dead") ? 200 : awaited_percent(trainer);
}

/* Fills `top` with the items that score highest, in falling order. Returns how many. */
static size_t highest(const json_t *array, double (*score)(const json_t *), const json_t **top,
                      size_t room)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        size_t at = count;
        for (; at && score(item) > score(top[at - 1]); at--)
            if (at < room)
                top[at] = top[at - 1];
        if (at < room)
            top[at] = item;
        count += count < room;
    }
    return count;
}

static void print_trainer(FILE *out, const json_t *trainer)
{
    const json_t *device;
    size_t i;
    print_member(out, trainer, "rank", "rank");
    json_array_foreach (json_object_get(trainer, "devices"), i, device) {
        shown reason = text_of(device, "reason");
        fprintf(out, "%20s%s, %s", "", text_of(device, "device").text,
                text_of(device, "path").text);
        fprintf(out, *reason.text ? " (%s)\n" : "%s\n", reason.text);
    }
}

static void print_trainers(FILE *out, const json_t *trainers, bool brief)
{
    const json_t *top[RANKS_IN_BRIEF];
    size_t all = json_array_size(trainers);
    bool few = brief && all > RANKS_IN_BRIEF;
    size_t count = few ? highest(trainers, concern, top, RANKS_IN_BRIEF) : all;
    for (size_t i = 0; i < count; i++)
        print_trainer(out, few ? top[i] : json_array_get(trainers, i));
    if (few)
        fprintf(out, "and %zu ranks that are awaited less\n", all - count);
}

/* Under max_trainers, ranks that nobody has held are only counted. */
static void print_ranks(FILE *out, const json_t *job, bool brief)
{
    json_t *held = json_array(), *trainer;
    unsigned long long most = count_of(job, "max_trainers"), live = 0;
    size_t i;
    json_array_foreach (json_object_get(job, "trainers"), i, trainer) {
        live += gw_is_in_state(trainer, "live");
        if (!most || !gw_is_in_state(trainer, "absent"))
            json_array_append(held, trainer);
    }
    print_trainers(out, held, brief);
    if (most)
        fprintf(out, "%llu of max_trainers=%llu ranks are free\n", most - live, most);
    json_decref(held);
}

/* ---- What limits the rate of steps ---- */

/* The baseline for stragglers: if a different rank is last in each step, all are awaited alike. */
static double least_awaited(const json_t *trainers)
{
    double least = 100;
    for (size_t i = 0; i < json_array_size(trainers); i++)
        if (gw_is_in_state(json_array_get(trainers, i), "live"))
            least = GW_MIN(least, awaited_percent(json_array_get(trainers, i)));
    return least;
}

static bool print_stragglers(FILE *out, const json_t *trainers)
{
    const json_t *top[STRAGGLERS_SHOWN];
    size_t count = highest(trainers, awaited_percent, top, STRAGGLERS_SHOWN), i = 0;
    for (; i < count && awaited_percent(top[i]) >= least_awaited(trainers) + STRAGGLING; i++)
        fprintf(out, "straggler: steps wait for rank %llu (host %s, pid %llu) %.0f%% of the time\n",
                count_of(top[i], "rank"), text_of(top[i], "host").text, count_of(top[i], "pid"),
                awaited_percent(top[i]));
    return i;
}

static bool print_saturation(FILE *out, const json_t *servers)
{
    const json_t *top;
    if (!highest(servers, busy_percent, &top, 1) || busy_percent(top) < SATURATED)
        return false;
    fprintf(out,
            "saturated: an engine of server %llu is busy %.0f%% of the time (wire %.0f%%, sums "
            "%.0f%%, update %.0f%%); add engines or servers\n",
            count_of(top, "index"), busy_percent(top), 100 * gw_number_at(top, "wire_share"),
            100 * gw_number_at(top, "accumulate_share"), 100 * gw_number_at(top, "update_share"));
    return true;
}

static gw_words sum_of(const json_t *array, const char *key)
{
    double sum = 0;
    for (size_t i = 0; i < json_array_size(array); i++)
        sum += gw_number_at(json_array_get(array, i), key);
    return gw_size_text((uint64_t)sum);
}

static void print_pace(FILE *out, const json_t *job)
{
    const json_t *servers = json_object_get(job, "servers");
    double rate = gw_number_at(job, "steps_per_second");
    fprintf(out, "%.*f steps/s, in %s/s, out %s/s, server memory %s\n", rate < 100 ? 2 : 0, rate,
            sum_of(servers, "bytes_in_per_second").text,
            sum_of(servers, "bytes_out_per_second").text, sum_of(servers, "resident_bytes").text);
    bool straggling = print_stragglers(out, json_object_get(job, "trainers"));
    if (print_saturation(out, servers) || straggling)
        return;
    if (rate > 0)
        fputs("no straggler and no saturated server: the trainers' own work, or the network, sets "
              "the pace\n",
              out);
    else if (!json_array_size(json_object_get(job, "waiting")))
        fputs("no step is open: every trainer is busy with something else\n", out);
}

static void print_round(FILE *out, const json_t *job)
{
    const json_t *site;
    size_t i, whole = 0, counted = 0;
    json_array_foreach (json_object_get(job, "trainers"), i, site)
        whole += strcmp(text_of(site, "upload").text, "whole") == 0;
    fprintf(out, "round %llu has the whole model of %zu site%s", count_of(job, "round"), whole,
            whole == 1 ? "" : "s");
    json_array_foreach (json_object_get(job, "trainers"), i, site)
        if (json_is_true(json_object_get(site, "counted")) && counted++ < SITES_SHOWN)
            fprintf(out, "%s rank %llu (weight %.15g)", counted > 1 ? "," : "; the last counted",
                    count_of(site, "rank"), gw_number_at(site, "counted_weight"));
    if (counted > SITES_SHOWN)
        fprintf(out, " and %zu more", counted - SITES_SHOWN);
    fputc('\n', out);
}

static void print_staleness(FILE *out, const json_t *staleness)
{
    const json_t *bucket;
    size_t i;
    unsigned long long from = 0;
    double pushes = gw_number_at(staleness, "count");
    if (pushes == 0)
        return;
    fprintf(out, "staleness of %.0f pushes: mean %.1f, at most %llu\n", pushes,
            gw_number_at(staleness, "sum") / pushes, count_of(staleness, "max"));
    json_array_foreach (json_object_get(staleness, "buckets"), i, bucket) {
        bool last = json_is_null(json_object_get(bucket, "up_to"));
        unsigned long long to = last ? count_of(staleness, "max") : count_of(bucket, "up_to");
        double share = gw_number_at(bucket, "count") / pushes;
        char range[48] = "";
        gw_append(range, sizeof range, from < to ? "%llu-%llu" : "%llu", from, to);
        if (share > 0)
            fprintf(out, "%11s %5.1f%% %.*s\n", range, 100 * share, 1 + (int)(39 * share),
                    "########################################");
        from = to + 1;
    }
}

/* ---- The whole job ---- */

static void print_tensors(FILE *out, const json_t *tensors)
{
    const json_t *item;
    for (size_t i = 0; i < TENSORS_SHOWN && (item = json_array_get(tensors, i)); i++) {
        fprintf(out, "%s'%s'  %s, at step %llu", i ? "" : "\n", text_of(item, "name").text,
                text_of(item, "declaration").text, count_of(item, "step"));
        if (json_object_get(item, "rows"))
            fprintf(out, ", %llu rows in %s", count_of(item, "rows"),
                    gw_size_text(count_of(item, "counted_bytes")).text);
        if (count_of(item, "refused_rows"))
            fprintf(out, ", %llu refused", count_of(item, "refused_rows"));
        fputc('\n', out);
    }
    if (json_array_size(tensors) > TENSORS_SHOWN)
        fprintf(out, "and %zu more tensors; --json lists all\n",
                json_array_size(tensors) - TENSORS_SHOWN);
}

void gw_status_print(FILE *out, const json_t *job, bool brief)
{
    const json_t *item;
    size_t i;
    fprintf(out, "%s, at step %llu, view %llu\n", text_of(job, "state").text, count_of(job, "step"),
            count_of(job, "view"));
    if (*text_of(job, "failure").text)
        fprintf(out, "%s\n", text_of(job, "failure").text);
    if (json_object_get(job, "round"))
        print_round(out, job);
    else if (gw_is_in_state(job, "running"))
        print_pace(out, job);
    json_array_foreach (json_object_get(job, "waiting"), i, item)
        fprintf(out, "for %.1fs: %s\n", gw_number_at(item, "seconds"), text_of(item, "text").text);
    print_staleness(out, json_object_get(job, "staleness"));
    if (count_of(job, "partitions_copying"))
        fprintf(out, "copying %llu partitions\n", count_of(job, "partitions_copying"));
    if (count_of(job, "replicas") > 1 && count_of(job, "partitions_without_backup"))
        fprintf(out, "%llu partitions have no backup\n",
                count_of(job, "partitions_without_backup"));
    if (*text_of(job, "checkpoint").text)
        fprintf(out, "last checkpoint: %s\n", text_of(job, "checkpoint").text);
    fputc('\n', out);
    json_array_foreach (json_object_get(job, "servers"), i, item)
        print_server(out, item);
    print_ranks(out, job, brief);
    if (!brief)
        print_tensors(out, json_object_get(job, "tensors"));
    if (!brief && count_of(job, "stored_count"))
        fprintf(out, "%llu stored array%s, with %s in all\n", count_of(job, "stored_count"),
                count_of(job, "stored_count") == 1 ? "" : "s",
                gw_size_text(count_of(job, "stored_bytes")).text);
}
