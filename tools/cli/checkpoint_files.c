/* gradwire checkpoint inspect, verify and export, which need no running job. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/base/text.h"
#include "common/config/typed.h"
#include "server/checkpoint/directory.h"
#include "server/checkpoint/manifest.h"
#include "server/checkpoint/offline.h"
#include "server/checkpoint/safetensors.h"
#include "tools/cli/commands.h"

#define PATH_HELP                                                                                  \
    "PATH is a checkpoint, a directory of them (the newest is taken) or a model: a\n"              \
    "safetensors file, an index of shards, or a folder as save_pretrained() writes it.\n"

/* Escaping turns a byte into at most four. */
enum { ESCAPED = 4 };

typedef struct arguments {
    char paths[2][PATH_MAX];
    size_t count;
    bool json, help;
} arguments;

typedef struct verb {
    const char *usage, *help;
    size_t paths;
    bool takes_json;
    gw_status (*run)(const gw_ckpt *ckpt, const arguments *args, gw_error *err);
} verb;

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

static uint64_t total_elements(const gw_ckpt *ckpt)
{
    const gw_manifest *manifest = gw_ckpt_manifest(ckpt);
    uint64_t elements = 0;
    for (size_t i = 0; i < manifest->tensor_count; i++)
        elements +=
            gw_spec_elements(&manifest->tensors[i].spec) *
            (manifest->tensors[i].spec.sparse ? gw_ckpt_rows(ckpt, &manifest->tensors[i]) : 1);
    return elements;
}

static uint64_t total_bytes(const gw_manifest *manifest)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < manifest->part_count; i++)
        bytes += manifest->parts[i].bytes;
    return bytes;
}

static void warn_left_out(const gw_ckpt *ckpt)
{
    size_t count = gw_ckpt_left_out(ckpt);
    if (count > 0)
        gw_print_line(
            stderr,
            "gradwire: left out %zu tensor%s whose type is unknown, or whose name or shape a job "
            "cannot have",
            count, plural(count));
}

static void print_id(const char *label, uint64_t id)
{
    if (id)
        gw_print_line(stdout, "%-11s%016" PRIx64, label, id);
}

static void print_summary(const gw_ckpt *ckpt)
{
    const gw_manifest *manifest = gw_ckpt_manifest(ckpt);
    gw_print_line(stdout, "%-11s%s", gw_ckpt_is_model(ckpt) ? "model" : "checkpoint",
                  gw_ckpt_path(ckpt));
    if (!gw_ckpt_is_model(ckpt)) {
        gw_print_line(stdout, "step       %" PRIu64 "%s", manifest->step,
                      manifest->mid_iteration ? ", saved in the middle of an iteration" : "");
        print_id("id", manifest->id);
        print_id("parent", manifest->parent);
        print_id("job", manifest->job);
        gw_print_line(stdout, "trainers   %" PRIu32, manifest->trainers);
        gw_print_line(stdout, "files      %zu, with %s in all", manifest->part_count,
                      gw_size_text(total_bytes(manifest)).text);
    }
    for (size_t i = 0; i < manifest->attached_count; i++)
        gw_print_line(stdout, "attached   %" PRIu32 " byte%s from rank %" PRIu32,
                      manifest->attached[i].bytes, plural(manifest->attached[i].bytes),
                      manifest->attached[i].rank);
    gw_print_line(stdout, "tensors    %zu, with %" PRIu64 " element%s in all",
                  manifest->tensor_count, total_elements(ckpt), plural(total_elements(ckpt)));
}

static void print_tensor(const gw_ckpt *ckpt, const gw_ckpt_tensor *tensor)
{
    char text[2 * GW_OPTIONS_TEXT];
    gw_spec current = tensor->spec;
    current.options.hyper = tensor->hyper;
    (gw_ckpt_is_model(ckpt) ? gw_spec_describe_layout : gw_spec_describe)(&current, text,
                                                                          sizeof text);
    if (!gw_ckpt_is_model(ckpt) && !current.stored)
        gw_append(text, sizeof text, ", step %" PRIu64, tensor->step);
    if (current.sparse)
        gw_append(text, sizeof text, ", %" PRIu64 " row%s", gw_ckpt_rows(ckpt, tensor),
                  plural(gw_ckpt_rows(ckpt, tensor)));
    gw_print_line(stdout, "  %s: %s", current.name, text);
}

static void forget_training(json_t *root)
{
    static const char *const of_job[] = {"id",      "parent",         "job",      "mid_iteration",
                                         "step",    "chunk_elements", "trainers", "parts",
                                         "attached"};
    for (size_t i = 0; i < sizeof of_job / sizeof *of_job; i++)
        json_object_del(root, of_job[i]);
    const json_t *tensors = json_object_get(root, "tensors");
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        json_object_del(json_array_get(tensors, i), "stored");
        json_object_del(json_array_get(tensors, i), "step");
        json_object_del(json_array_get(tensors, i), "declared");
        json_object_del(json_array_get(tensors, i), "current");
    }
}

static void add_row_counts(const gw_ckpt *ckpt, json_t *root)
{
    const gw_manifest *manifest = gw_ckpt_manifest(ckpt);
    for (size_t i = 0; i < manifest->tensor_count; i++)
        if (manifest->tensors[i].spec.sparse)
            json_object_set_new(
                json_array_get(json_object_get(root, "tensors"), i), "rows",
                json_integer((json_int_t)gw_ckpt_rows(ckpt, &manifest->tensors[i])));
}

static gw_status print_json(const gw_ckpt *ckpt, gw_error *err)
{
    char escaped[ESCAPED * PATH_MAX];
    const char *path = gw_ckpt_path(ckpt);
    gw_escape(escaped, sizeof escaped, path);
    json_t *root = json_pack("{s:s, s:s}", "kind", gw_ckpt_is_model(ckpt) ? "model" : "checkpoint",
                             "path", gw_utf8_valid(path) ? path : escaped);
    if (json_object_update_new(root, gw_manifest_json(gw_ckpt_manifest(ckpt))) != 0) {
        json_decref(root);
        return gw_io_failed(err, "describe", path, ENOMEM);
    }
    if (gw_ckpt_is_model(ckpt))
        forget_training(root);
    add_row_counts(ckpt, root);
    int failed = json_dumpf(root, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    json_decref(root);
    putchar('\n');
    return failed ? gw_io_failed(err, "write", "the output", errno) : GW_OK;
}

static gw_status inspect(const gw_ckpt *ckpt, const arguments *args, gw_error *err)
{
    if (args->json)
        return print_json(ckpt, err);
    const gw_manifest *manifest = gw_ckpt_manifest(ckpt);
    print_summary(ckpt);
    for (size_t i = 0; i < manifest->tensor_count; i++)
        print_tensor(ckpt, &manifest->tensors[i]);
    for (size_t i = 0; i < manifest->alias_count; i++)
        gw_print_line(stdout, "  %s: an alias of %s", manifest->aliases[i].name,
                      manifest->aliases[i].target);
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
                      gw_ckpt_path(ckpt), count, plural(count));
    else if (status == GW_OK)
        gw_print_line(stdout, "%s is intact: step %" PRIu64 ", %zu tensor%s, %s",
                      gw_ckpt_path(ckpt), manifest->step, count, plural(count),
                      gw_size_text(total_bytes(manifest)).text);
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
    gw_print_line(stdout, "wrote %zu tensor%s from %s to %s", count, plural(count),
                  gw_ckpt_path(ckpt), args->paths[1]);
    return GW_OK;
}

static const char *next_operand(const arguments *args)
{
    return args->count ? "OUTPUT" : "PATH";
}

static gw_status take_path(const verb *v, const char *word, arguments *args, gw_error *err)
{
    if (args->count == v->paths)
        return gw_fail(err, GW_ERR_INVALID, "'%s' is one argument too many", word);
    const char *name = next_operand(args);
    return gw_typed_read(GW_TYPE_PATH, name, word, args->paths[args->count++], PATH_MAX, err);
}

static gw_status parse_arguments(const verb *v, int argc, char **argv, arguments *args,
                                 gw_error *err)
{
    bool options_end = false;
    for (int i = 1; i < argc && !args->help; i++) {
        const char *word = argv[i];
        bool is_path = options_end || word[0] != '-';
        if (is_path && take_path(v, word, args, err))
            return err->status;
        if (is_path)
            continue;
        if (strcmp(word, "--") == 0)
            options_end = true;
        else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0)
            args->help = true;
        else if (strcmp(word, "--json") == 0 && v->takes_json)
            args->json = true;
        else
            return gw_fail(err, GW_ERR_INVALID, "unknown option '%s'", word);
    }
    if (!args->help && args->count < v->paths)
        return gw_fail(err, GW_ERR_INVALID, "%s is missing", next_operand(args));
    return GW_OK;
}

static gw_status run_on_checkpoint(const verb *v, const arguments *args, gw_error *err)
{
    gw_ckpt *ckpt;
    gw_status status = gw_ckpt_open(args->paths[0], &ckpt, err);
    if (status != GW_OK)
        return status;
    gw_error note;
    if (gw_ckpt_passes_over(args->paths[0], &note))
        gw_print_line(stderr, "gradwire: %s", note.text);
    warn_left_out(ckpt);
    status = v->run(ckpt, args, err);
    gw_ckpt_close(ckpt);
    if (status == GW_OK && (fflush(stdout) != 0 || ferror(stdout)))
        return gw_fail(err, GW_ERR_SYSTEM, "cannot write the output: %s", gw_errno_text(errno));
    return status;
}

static int run_verb(const verb *v, int argc, char **argv)
{
    arguments args = {0};
    gw_error err;
    if (parse_arguments(v, argc, argv, &args, &err) != GW_OK) {
        gw_print_line(stderr, "gradwire: %s", err.text);
        gw_print_line(stderr, "usage: gradwire checkpoint %s", v->usage);
        return GW_EXIT_USAGE;
    }
    if (args.help) {
        printf("usage: gradwire checkpoint %s\n\n%s", v->usage, v->help);
        return GW_EXIT_OK;
    }
    if (run_on_checkpoint(v, &args, &err) != GW_OK) {
        gw_print_line(stderr, "gradwire: %s", err.text);
        return GW_EXIT_FAILED;
    }
    return GW_EXIT_OK;
}

int gw_cmd_checkpoint_inspect(int argc, char **argv)
{
    static const verb v = {
        .usage = "inspect [--json] PATH",
        .help = "Lists a checkpoint's step and tensors. It checks the manifest and the indexes,\n"
                "but does not read the values.\n" PATH_HELP "\n"
                "  --json  print one JSON object\n",
        .paths = 1,
        .takes_json = true,
        .run = inspect};
    return run_verb(&v, argc, argv);
}

int gw_cmd_checkpoint_verify(int argc, char **argv)
{
    static const verb v = {
        .usage = "verify PATH",
        .help = "Checks every byte of a checkpoint. If a file is damaged or missing, it names the\n"
                "file and exits with status 1.\n" PATH_HELP,
        .paths = 1,
        .run = verify};
    return run_verb(&v, argc, argv);
}

int gw_cmd_checkpoint_export(int argc, char **argv)
{
    static const verb v = {
        .usage = "export PATH OUTPUT.safetensors",
        .help =
            "Writes each tensor's values, without the optimizer's state, to one safetensors\n"
            "file; a table becomes NAME.ids and NAME.rows. An existing OUTPUT is replaced once\n"
            "the new one is whole.\n" PATH_HELP,
        .paths = 2,
        .run = export_values};
    return run_verb(&v, argc, argv);
}
