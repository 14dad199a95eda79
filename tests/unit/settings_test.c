/* Values as people type them, and as gradwire passes them on. */
#include "common/config/settings.h"

#include <pwd.h>
#include <unistd.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "common/config/flags.h"
#include "common/config/options.h"
#include "common/os/identity.h"
#include "tests/unit/check.h"

static const gw_schema *const table = &gw_settings_table;
static gw_settings settings;
static gw_error err;

static const struct {
    const char *name, *typed, *meant;
} accepted[] = {
    {"tls", " True\r\n", "true"},
    {"tls", "OFF", "false"},
    {"trainers", "\t1_000\r", "1000"},
    {"staleness", "None ", "none"},
    {"mode",
     "\xef\xbb\xbf"
     "async\n",
     "async"},
    {"budget", "1Gi", "1GiB"},
    {"budget", "1_536 Mi", "1536MiB"},
    {"budget", "2GB", "1953125KiB"},
    {"step_timeout", "1h30m", "90min"},
    {"step_timeout", "1d 2h 3min 4.5s", "93784500ms"},
    {"step_timeout", "1_200", "20min"},
    {"token", " se cret_1_0\xc2\xa0\r\n", "se cret_1_0"},
    {"token", "~it's \"a\" secret", "~it's \"a\" secret"},
    {"coordinator", "tcp://node1:18601\r", "node1:18601"},
    {"listen", "TCP://[::1]:0/", "[::1]:0"},
    {"checkpoint_dir", "~/my runs/1_000\r", "/home/ada/my runs/1_000"},
    {"checkpoint_dir", "~", "/home/ada"},
    {"checkpoint_dir", "./~", "./~"},
    {"checkpoint_dir", "./s3://bucket", "./s3://bucket"},
    {"checkpoint_dir", "run:1/ada's", "run:1/ada's"},
};

static const struct {
    const char *name, *typed, *cause;
} refused[] = {
    {"restore", "s3://bucket/ck", "URL"},    {"restore", "s3:/bucket/ck", "URL"},
    {"restore", " file:///ck", "URL"},       {"restore", "\"ck\"", "quotes"},
    {"restore", "'my runs'/ck\r", "quotes"}, {"restore", "\u201cck\u201d", "quotes"},
    {"restore", "$HOME/ck", "variable"},     {"restore", "~no-such-user/ck", "no home directory"},
    {"trainers", "1__0", "whole number"},    {"trainers", "_1", "whole number"},
    {"trainers", "1 2", "whole number"},     {"budget", "1G512M", "size"},
    {"step_timeout", "1h30", "duration"},    {"step_timeout", "1 30s", "duration"},
    {"step_timeout", "1m1m", "duration"},    {"step_timeout", "1h -30m", "duration"},
};

/* ---- The three spellings ---- */

static const gw_command takes_settings = {.roles = GW_FOR_SERVER, .max_operands = 1};

static gw_status by_flag(const char *name, const char *value)
{
    char flag[64], *argv[] = {"server", flag, (char *)value, NULL};
    gw_command_line line = {.settings = &settings};
    snprintf(flag, sizeof flag, "--%s", name);
    gw_settings_init(&settings);
    gw_status status = gw_flags_parse(&takes_settings, 3, argv, &line, &err);
    CHECK_THAT(status || !*line.operands, "--%s left '%s' as an operand", name, value);
    return status;
}

static gw_status by_variable(const char *name, const char *value)
{
    char variable[64];
    gw_setting_variable(gw_schema_find(table, name), variable);
    setenv(variable, value, 1);
    gw_settings_init(&settings);
    gw_status status = gw_settings_finish(&settings, &(gw_logger){0}, &err);
    unsetenv(variable);
    return status;
}

static gw_status by_text(const char *name, const char *value)
{
    char text[4 * GW_SETTING_TEXT] = "";
    gw_append(text, sizeof text, "%s='", name);
    for (; *value; value++)
        gw_append(text, sizeof text, "%c%s", *value, *value == '\'' ? "'" : "");
    gw_append(text, sizeof text, "'");
    gw_settings_init(&settings);
    return gw_settings_parse(&settings, text, &err);
}

typedef gw_status spelling(const char *name, const char *value);

static void check_means(spelling *give, const char *name, const char *typed, const char *meant)
{
    char value[GW_SETTING_TEXT];
    CHECK_THAT(!give(name, typed), "%s=%s: %s", name, typed, err.text);
    gw_setting_format(gw_schema_find(table, name), &settings, value);
    CHECK_THAT(strcmp(value, meant) == 0, "%s=%s became '%s'", name, typed, value);
}

static void check_refused(spelling *give, const char *name, const char *typed, const char *cause)
{
    CHECK_THAT(give(name, typed) == GW_ERR_INVALID, "%s=%s was taken", name, typed);
    CHECK_HAS(err.text, name);
    CHECK_HAS(err.text, cause);
}

static void every_spelling_reads_values_alike(spelling *give)
{
    char long_path[GW_SETTING_TEXT] = "~/";
    for (size_t i = 0; i < GW_LENGTH(accepted); i++) {
        if (give == by_flag && gw_schema_find(table, accepted[i].name)->flags & GW_SECRET)
            continue;
        check_means(give, accepted[i].name, accepted[i].typed, accepted[i].meant);
        check_means(give, accepted[i].name, accepted[i].meant, accepted[i].meant);
    }
    for (size_t i = 0; i < GW_LENGTH(refused); i++)
        check_refused(give, refused[i].name, refused[i].typed, refused[i].cause);
    memset(long_path + 2, 'a', sizeof long_path - 3);
    check_refused(give, "restore", long_path, "too long");
}

static void only_a_variable_may_be_empty(void)
{
    for (const gw_setting *row = table->rows; row < table->rows + table->count; row++) {
        if (row->flags & GW_SECRET)
            CHECK(by_flag(row->name, "") == GW_ERR_INVALID && strstr(err.text, "other users"));
        else
            check_refused(by_flag, row->name, "", "empty");
        check_refused(by_text, row->name, " \r", "empty");
        CHECK(!by_variable(row->name, "\r") && !gw_settings_given(&settings, row->name));
    }
}

static void home_is_also_found_by_the_users_name(void)
{
    char typed[GW_SETTING_TEXT], meant[GW_SETTING_TEXT];
    const struct passwd *root = getpwuid(0);
    CHECK(root);
    snprintf(typed, sizeof typed, "~%s", root->pw_name);
    snprintf(meant, sizeof meant, "%s", root->pw_dir);
    check_means(by_flag, "restore", typed, meant);
}

static void tensor_settings_follow_the_same_rules(void)
{
    gw_options typed, plain;
    CHECK(
        !gw_options_parse("rule='adam\r' warmup=1_000 betas=' (0.9, 0.99_9) '\r\n", &typed, &err));
    CHECK(!gw_options_parse("rule=adam warmup=1000 betas=0.9,0.999", &plain, &err));
    CHECK(!gw_options_diff(&typed, &plain));
}

/* ---- What gradwire writes ---- */

static void formatted_text_comes_back_unchanged(void)
{
    static const char *const texts[] = {"",           " a\r\n", "~/a",    "\"a\"",
                                        "a' \"b\"\"", "s3://a", "tcp://a"};
    for (size_t i = 0; i < GW_LENGTH(texts); i++) {
        static char text[64 * GW_SETTING_TEXT];
        gw_settings again;
        gw_settings_init(&settings);
        gw_settings_init(&again);
        for (const gw_setting *row = table->rows; row < table->rows + table->count; row++)
            if (gw_type_is_text(row->type))
                CHECK(!gw_schema_set(table, &settings, row->name, texts[i], &settings.given, &err));
        gw_schema_format(table, &settings, settings.given, text, sizeof text);
        CHECK_THAT(!gw_schema_parse(table, &again, text, &again.given, &err), "%s", err.text);
        CHECK(strcmp(again.job.restore, texts[i]) == 0 &&
              !gw_schema_diff(table, &settings, &again));
    }
}

static void a_child_reads_an_absolute_path_as_it_was_given(void)
{
    static const char *const paths[] = {"ck /", "./~", "./\"ck\"", "/ck\r//"};
    for (size_t i = 0; i < GW_LENGTH(paths); i++) {
        char absolute[GW_SETTING_TEXT];
        CHECK(!gw_absolute_path(paths[i], absolute, sizeof absolute, &err));
        check_means(by_variable, "timeline", absolute, absolute);
    }
}

int main(void)
{
    clearenv();
    setenv("HOME", "/home/ada", 1);
    every_spelling_reads_values_alike(by_flag);
    every_spelling_reads_values_alike(by_variable);
    every_spelling_reads_values_alike(by_text);
    only_a_variable_may_be_empty();
    home_is_also_found_by_the_users_name();
    tensor_settings_follow_the_same_rules();
    formatted_text_comes_back_unchanged();
    a_child_reads_an_absolute_path_as_it_was_given();
    return 0;
}
