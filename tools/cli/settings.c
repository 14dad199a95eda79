/* `gradwire settings`: the reference, from the tables. docs/settings.md is its Markdown form. */
#include <stdio.h>
#include <string.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "common/config/options.h"
#include "tools/cli/arguments.h"

static const char job_intro[] =
    "Each has three spellings: `--dead-after 5s` on a command, `GW_DEAD_AFTER=5s` in the "
    "environment\n"
    "and `dead_after=5s` in the text given to `gw_connect`. An explicit value beats the "
    "environment,\n"
    "which beats a launcher's variables. An unknown setting is an error; an unknown `GW_` variable "
    "is a\n"
    "warning. Members take settings marked \"job\" from the coordinator. `gradwire run` passes its "
    "own\n"
    "on to everyone.\n\n"
    "These rules hold for all three, for Python's keywords and for tensor settings:\n\n"
    "- White space and line ends around a value are dropped, also around a token. In the text\n"
    "  given to a call, put a value with spaces in quotes, and double that quote within it.\n"
    "- An empty value is an error, except that an empty variable counts as unset.\n"
    "- True and false are also `yes` and `no`, `on` and `off`, or `1` and `0`, in either case. A\n"
    "  flag alone, such as `--tls`, means true.\n"
    "- Numbers may have underscores between their digits, as in `1_000`.\n"
    "- Durations take `ns`, `us`, `ms`, `s` (or no unit), `min` (or `m`), `h` or `d`, and may\n"
    "  have several parts, as in `1h30m`.\n"
    "- Sizes take `KiB`, `MiB`, `GiB` or `TiB` (also `Gi` or `G`, and so on), or the decimal\n"
    "  `KB`, `MB`, `GB` or `TB`.\n"
    "- An address may start with `tcp://`.\n"
    "- A path may start with `~` or `~user`, for a home directory on the host that reads it. One\n"
    "  that starts as a URL, with a quote or with `$` is an error; write `./` before it if that "
    "is\n"
    "  its name. So it is with the paths given to `gw_checkpoint` and `gradwire checkpoint`.\n";

static const char tensor_intro[] = "These go in the text given to `gw_declare`, such as `rule=sgd "
                                   "lr=0.1 momentum=0.9`. `gw_set` can\n"
                                   "change those that are not marked \"fixed\". One that does not "
                                   "apply to the rule or schedule is an\n"
                                   "error.\n";

static void job_scope(const gw_setting *row, char *out, size_t size)
{
    static const char *const names[] = {"trainer", "server", "coordinator", "run", "status", "job"};
    uint32_t flags =
        row->flags & GW_JOB_WIDE ? row->flags & ~(uint32_t)GW_FOR_COORDINATOR : row->flags;
    *out = '\0';
    for (size_t i = 0; i < GW_LENGTH(names); i++)
        if (flags >> i & 1)
            gw_append(out, size, "%s%s", *out ? ", " : "", names[i]);
}

static void tensor_scope(const gw_setting *row, char *out, size_t size)
{
    gw_option_scope(row, out, size);
    if (!(gw_options_tunable() & gw_schema_bit(&gw_options_table, row)))
        gw_append(out, size, "; fixed");
}

typedef void describe(const gw_setting *row, char *out, size_t size);

static void print_table(const char *title, const char *intro, const gw_schema *table,
                        describe *scope_of, describe *remark_on, bool markdown)
{
    printf("\n%s%s\n\n%s\n", markdown ? "## " : "", title, intro);
    if (markdown)
        puts("| Setting | Default | Takes | For | Meaning |\n| --- | --- | --- | --- | --- |");
    for (const gw_setting *row = table->rows; row < table->rows + table->count; row++) {
        char accepts[256], scope[128], remark[256] = "";
        const char *fallback = row->fallback ? row->fallback : "";
        if (gw_type_is_text(row->type))
            snprintf(accepts, sizeof accepts, "%s",
                     row->type == GW_TYPE_PATH      ? "a path"
                     : row->type == GW_TYPE_ADDRESS ? "an address"
                                                    : "text");
        else
            gw_setting_accepts(row, accepts, sizeof accepts);
        scope_of(row, scope, sizeof scope);
        if (remark_on)
            remark_on(row, remark, sizeof remark);
        if (markdown)
            printf("| `%s` | %s | %s | %s | %s%s |\n", row->name, fallback, accepts, scope,
                   row->help, remark);
        else
            printf("%s%s%s  (%s; for %s)\n    %s%s\n", row->name, *fallback ? "=" : "", fallback,
                   accepts, scope, row->help, remark);
    }
}

int gw_cmd_settings(int argc, char **argv)
{
    bool markdown = argc == 2 && strcmp(argv[1], "--markdown") == 0;
    if (argc > 1 && !markdown) {
        bool help = strcmp(argv[1], "--help") == 0;
        fputs("usage: gradwire settings [--markdown]\n", help ? stdout : stderr);
        return help ? GW_EXIT_OK : GW_EXIT_USAGE;
    }
    if (markdown)
        puts("# Settings\n\n`gradwire settings --markdown` writes this page from the tables in the "
             "code.");
    print_table("Job and process settings", job_intro, &gw_settings_table, job_scope, NULL,
                markdown);
    print_table("Tensor settings", tensor_intro, &gw_options_table, tensor_scope,
                gw_option_defaults, markdown);
    return GW_EXIT_OK;
}
