#include "perf/support/job.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "server/runtime/job_status.h"

enum { MAX_FLAGS = 2 * 128, MAX_WORDS = MAX_FLAGS + 8 };

typedef struct command_line {
    const char *words[MAX_WORDS];
    size_t count;
    char flags[MAX_FLAGS][GW_SETTING_TEXT + 72];
    size_t flag_count;
} command_line;

static gw_status find_self(char path[PATH_MAX], gw_error *err)
{
    if (realpath("/proc/self/exe", path))
        return GW_OK;
    return gw_fail(err, GW_ERR_SYSTEM, "cannot resolve /proc/self/exe: %s", gw_errno_text(errno));
}

static void add_word(command_line *line, const char *word)
{
    line->words[line->count++] = word;
}

static void add_flags(command_line *line, const gw_schema *table, const void *values,
                      gw_row_set which)
{
    for (size_t i = 0; i < table->count; i++) {
        char value[GW_SETTING_TEXT];
        gw_setting_format(&table->rows[i], values, value);
        if (!(which >> i & 1) || !*value)
            continue;
        char *flag = line->flags[line->flag_count++];
        gw_flag_spell(table->rows[i].name, flag);
        gw_append(flag, sizeof *line->flags, "=%s", value);
        add_word(line, flag);
    }
}

gw_status gw_perf_run_job(const gw_command *command, const void *options, const gw_settings *job,
                          json_t **result, gw_error *err)
{
    char self[PATH_MAX];
    if (find_self(self, err))
        return err->status;
    command_line *line = calloc(1, sizeof *line);
    if (!line)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    add_word(line, self);
    add_word(line, "run");
    add_flags(line, &gw_settings_table, job, job->given);
    add_word(line, "--");
    add_word(line, self);
    add_word(line, "perf");
    add_word(line, strchr(command->name, ' ') + 1);
    add_flags(line, &command->options, options, ~(gw_row_set)0);
    add_word(line, "--worker");
    gw_status status = gw_perf_run_for_json("the job", line->words, result, err);
    free(line);
    return status;
}

gw_status gw_perf_environment(gw_settings *settings, gw_error *err)
{
    gw_logger quiet = {GW_LOG_OFF, "perf", GW_LOG_TEXT};
    gw_settings_init(settings);
    if (gw_settings_parse(settings, "log_level=off", err))
        return err->status;
    return gw_settings_finish(settings, &quiet, err);
}

gw_status gw_perf_job_status(json_t **status, gw_error *err)
{
    gw_settings inherited;
    return gw_perf_environment(&inherited, err) ? err->status
                                                : gw_job_status_fetch(&inherited, status, err);
}

gw_words gw_perf_transport(const json_t *status)
{
    gw_words names = {""};
    const json_t *trainers = json_object_get(status, "trainers");
    json_t *seen = json_object();
    for (size_t i = 0; i < json_array_size(trainers); i++) {
        const char *name = gw_text_at(json_array_get(trainers, i), "transport");
        if (*name && !json_object_get(seen, name))
            gw_append(names.text, sizeof names.text, "%s%s", *names.text ? ", " : "", name);
        json_object_set_new(seen, name, json_true());
    }
    json_decref(seen);
    return *names.text ? names : (gw_words){"an unknown transport"};
}

static gw_status add_transport(json_t *result, gw_error *err)
{
    json_t *status = NULL;
    if (gw_perf_job_status(&status, err))
        return err->status;
    json_object_set_new(result, "transport", json_string(gw_perf_transport(status).text));
    json_decref(status);
    return GW_OK;
}

static gw_status work_and_report(gw_client *client, gw_perf_work *work, const void *options,
                                 gw_error *err)
{
    bool reports = gw_rank(client) == 0;
    json_t *result = json_object();
    bool failed = work(client, options, result, err) || (reports && add_transport(result, err)) ||
                  gw_perf_call(gw_barrier(client), err);
    if (reports && !failed)
        json_dumpf(result, stdout, JSON_COMPACT);
    json_decref(result);
    return failed ? err->status : GW_OK;
}

gw_status gw_perf_be_worker(gw_perf_work *work, const void *options, gw_error *err)
{
    gw_client *client;
    if (gw_perf_call(gw_connect(NULL, &client), err))
        return err->status;
    if (work_and_report(client, work, options, err)) {
        gw_abort(client, err->text);
        return err->status;
    }
    return gw_perf_call(gw_close(client), err);
}
