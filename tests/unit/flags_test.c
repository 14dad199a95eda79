/* The command-line parser of every subcommand. */
#include "common/config/flags.h"

#include "common/base/list.h"
#include "tests/unit/check.h"

typedef struct test_options {
    uint64_t tx_depth;
    bool all, json;
} test_options;

static const gw_setting rows[] = {
    GW_SHORT_OPTION(test_options, 't', tx_depth, COUNT, "7", "", .max = 99),
    GW_SHORT_OPTION(test_options, 'a', all, BOOL, NULL, "", .min = 0),
    GW_BARE_OPTION(test_options, json, ""),
};

static const gw_foreign_flag foreign[] = {
    {'F', "CPU-freq", GW_IGNORED, "", NULL}, {'c', "connection", GW_REFUSED, "why", "RC"}, {0}};

static gw_command command = {.options = {rows, GW_LENGTH(rows)},
                             .foreign = foreign,
                             .roles = GW_FOR_SERVER,
                             .max_operands = 1};
static test_options options;
static gw_settings settings;
static gw_command_line line = {.options = &options, .settings = &settings};
static gw_error err;

static gw_status parse(const char *text)
{
    static char copy[256], *argv[32];
    int argc = 0;
    snprintf(copy, sizeof copy, "test %s", text);
    for (char *rest = copy; (argv[argc] = strsep(&rest, " "));)
        argc++;
    options = (test_options){0};
    gw_settings_init(&settings);
    return gw_flags_parse(&command, argc, argv, &line, &err);
}

static void check_refused(const char *text, const char *cause)
{
    CHECK_THAT(parse(text) == GW_ERR_INVALID, "'%s' was taken", text);
    CHECK_HAS(err.text, cause);
}

static void every_spelling_sets_an_option(void)
{
    static const char *const lines[] = {"-a -t 3 host", "host -Fat3",
                                        "--all --tx-depth 3 -c RC host", "--tx_depth=3 -a -- host",
                                        "--all yes host --connection RC --CPU_freq -t3"};
    for (size_t i = 0; i < GW_LENGTH(lines); i++) {
        CHECK_THAT(!parse(lines[i]), "%s: %s", lines[i], err.text);
        CHECK(options.all && options.tx_depth == 3);
        CHECK(line.operands && strcmp(line.operands[0], "host") == 0 && !line.operands[1]);
    }
}

static void only_a_bare_switch_leaves_a_truth_value_alone(void)
{
    CHECK(!parse("--all 0") && !options.all && !*line.operands && options.tx_depth == 7);
    CHECK(!parse("--json 0") && options.json && strcmp(*line.operands, "0") == 0);
}

static void mistakes_are_named(void)
{
    check_refused("-ax", "unknown option '-x'");
    check_refused("-t", "-t needs a value");
    check_refused("--dead_after", "--dead_after needs a value");
    check_refused("--restore --all", "--restore needs a value");
    check_refused("-c UD", "can only be RC: why");
    check_refused("one two", "unexpected argument 'two'");
    check_refused("--token=hunter2", "GW_TOKEN");
    CHECK(!strstr(err.text, "hunter2"));
}

static void an_unknown_flag_gets_the_one_that_was_meant(void)
{
    check_refused("--dead_aft 1s", "unknown option '--dead_aft' (did you mean '--dead-after'?)");
    check_refused("--jsn", "did you mean '--json'");
    check_refused("--determ", "did you mean '--deterministic'");
    check_refused("--no-numa", "did you mean '--numa=false'");
    check_refused("-servers 2", "unknown option '-servers' (did you mean '--servers'?)");
    CHECK(parse("--nproc-per-node=2") && !strcmp(err.text, "unknown option '--nproc-per-node'"));
}

static void help_ends_the_reading(void)
{
    CHECK(!parse("-a --help --nonsense") && line.help);
}

static void another_programs_flags_are_left_alone(void)
{
    command.max_operands = GW_COMMAND_OPERANDS;
    CHECK(!parse("--tls python --a_b -h") && settings.net.tls && !line.help);
    CHECK(strcmp(line.operands[0], "python") == 0 && strcmp(line.operands[1], "--a_b") == 0);
    CHECK(!parse("-- --a_b") && strcmp(line.operands[0], "--a_b") == 0 && !line.operands[1]);
}

int main(void)
{
    every_spelling_sets_an_option();
    only_a_bare_switch_leaves_a_truth_value_alone();
    mistakes_are_named();
    an_unknown_flag_gets_the_one_that_was_meant();
    help_ends_the_reading();
    another_programs_flags_are_left_alone();
    return 0;
}
