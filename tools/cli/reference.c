#include "tools/cli/reference.h"

#include "common/base/list.h"
#include "common/base/text.h"
#include "common/config/options.h"
#include "common/config/settings.h"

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

static gw_reference_entry describe_values(const gw_setting *row)
{
    gw_reference_entry entry = {0};
    if (gw_type_is_text(row->type))
        snprintf(entry.accepts, sizeof entry.accepts, "%s",
                 row->type == GW_TYPE_PATH      ? "a path"
                 : row->type == GW_TYPE_ADDRESS ? "an address"
                                                : "text");
    else
        gw_setting_accepts(row, entry.accepts, sizeof entry.accepts);
    return entry;
}

static gw_reference_entry describe_job_setting(const gw_setting *row)
{
    /* In the order of the bits GW_FOR_TRAINER to GW_JOB_WIDE. */
    static const char *const names[] = {"trainer", "server", "coordinator", "run", "status", "job"};
    gw_reference_entry entry = describe_values(row);
    uint32_t flags =
        row->flags & GW_JOB_WIDE ? row->flags & ~(uint32_t)GW_FOR_COORDINATOR : row->flags;
    for (size_t i = 0; i < GW_LENGTH(names); i++)
        if (flags >> i & 1)
            gw_append(entry.scope, sizeof entry.scope, "%s%s", *entry.scope ? ", " : "", names[i]);
    return entry;
}

static gw_reference_entry describe_tensor_setting(const gw_setting *row)
{
    gw_reference_entry entry = describe_values(row);
    gw_option_scope(row, entry.scope, sizeof entry.scope);
    if (!(gw_options_tunable() & gw_schema_bit(&gw_options_table, row)))
        gw_append(entry.scope, sizeof entry.scope, "; fixed");
    gw_option_defaults(row, entry.remark, sizeof entry.remark);
    return entry;
}

const gw_reference_section gw_reference[] = {
    {"Job and process settings", job_intro, &gw_settings_table, describe_job_setting},
    {"Tensor settings", tensor_intro, &gw_options_table, describe_tensor_setting},
    {0}};
