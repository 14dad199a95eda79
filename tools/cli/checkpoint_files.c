#include "tools/cli/checkpoint_files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "common/config/flags.h"
#include "common/config/typed.h"
#include "server/checkpoint/directory.h"
#include "server/checkpoint/offline.h"
#include "server/checkpoint/safetensors.h"
#include "tools/cli/checkpoint_text.h"

#define PATH_HELP                                                                                  \
    "PATH is a checkpoint, a directory of them (the newest is taken) or a model: a\n"              \
    "safetensors file, an index of shards, or a folder as save_pretrained() writes it."

typedef struct arguments {
    char paths[2][PATH_MAX]; /* PATH, and an export's OUTPUT */
    bool json;
} arguments;

static const gw_setting option_rows[] = {GW_BARE_OPTION(arguments, json, "Print one JSON object.")};

/* What one of the commands does with the open checkpoint. */
typedef gw_status action(const gw_ckpt *ckpt, const arguments *args, gw_error *err);

static void warn_left_out(const gw_ckpt *ckpt)
{
    size_t count = gw_ckpt_left_out(ckpt);
    if (count > 0)
        gw_print_line(
            stderr,
            "gradwire: left out %zu tensor%s whose type is unknown, or whose name or shape a job "
            "cannot have",
            count, gw_plural(count));
}

static gw_status inspect(const gw_ckpt *ckpt, const arguments *args, gw_error *err)
{
    if (args->json)
        return gw_ckpt_print_json(ckpt, err);
    gw_ckpt_print(ckpt);
    return GW_OK;
}

static gw_status verify(const gw_ckpt *ckpt, const arguments *args, gw_error *err)
{
    (void)args;
    const gw_manifest *manifest = gw_ckpt_manifest(ckpt);
    size_t count = manifest->tensor_count;
    gw_status status = gw_ckpt_verify(ckpt, err);
    if (status == GW_OK && gw_ckpt_is_model(ckpt))
        gw_print_line(stdout,
                      "%s is readable: %zu tensor%s; a plain model has no checksums to compare",
                      gw_ckpt_path(ckpt), count, gw_plural(count));
    else if (status == GW_OK)
        gw_print_line(stdout, "%s is intact: step %" PRIu64 ", %zu tensor%s, %s",
                      gw_ckpt_path(ckpt), manifest->step, count, gw_plural(count),
                      gw_size_text(gw_ckpt_total_bytes(manifest)).text);
    return status;
}

static gw_status export_values(const gw_ckpt *ckpt, const arguments *args, gw_error *err)
{
    gw_status status = gw_ckpt_export(ckpt, args->paths[1], err);
    if (status != GW_OK)
        return status;
    char name[GW_MAX_NAME + 2];
    if (gw_ckpt_find(ckpt, GW_ST_METADATA))
        gw_print_line(stderr,
                      "gradwire: safetensors reserves the name '%s', so that tensor is now '%s'",
                      GW_ST_METADATA, gw_ckpt_export_name(ckpt, GW_ST_METADATA, name));
    size_t count = gw_ckpt_export_count(ckpt);
    gw_print_line(stdout, "wrote %zu tensor%s from %s to %s", count, gw_plural(count),
                  gw_ckpt_path(ckpt), args->paths[1]);
    return GW_OK;
}

static gw_status read_paths(const gw_command *command, char **operands, arguments *args,
                            gw_error *err)
{
    for (int i = 0; i < command->max_operands; i++) {
        const char *name = i ? "OUTPUT" : "PATH";
        if (!operands[i])
            return gw_fail(err, GW_ERR_INVALID, "%s is missing", name);
        if (gw_typed_read(GW_TYPE_PATH, name, operands[i], args->paths[i], PATH_MAX, err))
            return err->status;
    }
    return GW_OK;
}

static gw_status run_on_checkpoint(action *act, const arguments *args, gw_error *err)
{
    gw_ckpt *ckpt;
    gw_status status = gw_ckpt_open(args->paths[0], &ckpt, err);
    if (status != GW_OK)
        return status;
    gw_error note;
    if (gw_ckpt_passes_over(args->paths[0], &note))
        gw_print_line(stderr, "gradwire: %s", note.text);
    warn_left_out(ckpt);
    status = act(ckpt, args, err);
    gw_ckpt_close(ckpt);
    if (status == GW_OK && (fflush(stdout) != 0 || ferror(stdout)))
        return gw_fail(err, GW_ERR_SYSTEM, "cannot write the output: %s", gw_errno_text(errno));
    return status;
}

static int run(const gw_command *command, action *act, int argc, char **argv)
{
    arguments args = {0};
    gw_command_line line = {.options = &args};
    gw_error err;
    if (gw_flags_parse(command, argc, argv, &line, &err) ||
        (!line.help && read_paths(command, line.operands, &args, &err)))
        return gw_command_refuse(command, &err);
    if (line.help) {
        gw_command_print_help(command);
        return GW_EXIT_OK;
    }
    if (run_on_checkpoint(act, &args, &err) != GW_OK) {
        gw_print_line(stderr, "gradwire: %s", err.text);
        return GW_EXIT_FAILED;
    }
    return GW_EXIT_OK;
}

static int run_inspect(const gw_command *command, int argc, char **argv)
{
    return run(command, inspect, argc, argv);
}

static int run_verify(const gw_command *command, int argc, char **argv)
{
    return run(command, verify, argc, argv);
}

static int run_export(const gw_command *command, int argc, char **argv)
{
    return run(command, export_values, argc, argv);
}

const gw_command gw_cmd_checkpoint_inspect = {
    .name = "checkpoint inspect",
    .summary = "list what a checkpoint holds",
    .synopses = {{"gradwire checkpoint inspect [--json] PATH", NULL}},
    .about = "Lists a checkpoint's step and tensors. It checks the manifest and the indexes,\n"
             "but does not read the values.\n" PATH_HELP,
    .options = {option_rows, GW_LENGTH(option_rows)},
    .max_operands = 1,
    .run = run_inspect,
};

const gw_command gw_cmd_checkpoint_verify = {
    .name = "checkpoint verify",
    .summary = "check every byte of a checkpoint",
    .synopses = {{"gradwire checkpoint verify PATH", NULL}},
    .about = "Checks every byte of a checkpoint. If a file is damaged or missing, it names the\n"
             "file and exits with status 1.\n" PATH_HELP,
    .max_operands = 1,
    .run = run_verify,
};

const gw_command gw_cmd_checkpoint_export = {
    .name = "checkpoint export",
    .summary = "write its values as one safetensors file",
    .synopses = {{"gradwire checkpoint export PATH OUTPUT.safetensors", NULL}},
    .about = "Writes each tensor's values, without the optimizer's state, to one safetensors\n"
             "file; a table becomes NAME.ids and NAME.rows. An existing OUTPUT is replaced once\n"
             "the new one is whole.\n" PATH_HELP,
    .max_operands = 2,
    .run = run_export,
};
