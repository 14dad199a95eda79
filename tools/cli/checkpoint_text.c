#include "tools/cli/checkpoint_text.h"

#include <errno.h>
#include <inttypes.h>

#include "common/base/text.h"
#include "common/config/options.h"
#include "server/checkpoint/io.h"
#include "server/checkpoint/manifest_write.h"

/* gw_escape() turns a byte into at most four. */
enum { ESCAPED = 4 };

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

uint64_t gw_ckpt_total_bytes(const gw_manifest *manifest)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < manifest->part_count; i++)
        bytes += manifest->parts[i].bytes;
    return bytes;
}

static void print_id(const char *label, uint64_t id)
{
    if (id)
        gw_print_line(stdout, "%-11s%016" PRIx64, label, id);
}

static const char *why_passed_over(const gw_manifest *manifest)
{
    if (manifest->lacks_local_state)
        return ", saved without a local optimizer's state";
    return manifest->mid_iteration ? ", saved in the middle of an iteration" : "";
}

static void print_summary(const gw_ckpt *ckpt)
{
    const gw_manifest *manifest = gw_ckpt_manifest(ckpt);
    gw_print_line(stdout, "%-11s%s", gw_ckpt_is_model(ckpt) ? "model" : "checkpoint",
                  gw_ckpt_path(ckpt));
    if (!gw_ckpt_is_model(ckpt)) {
        gw_print_line(stdout, "step       %" PRIu64 "%s", manifest->step,
                      why_passed_over(manifest));
        print_id("id", manifest->id);
        print_id("parent", manifest->parent);
        print_id("job", manifest->job);
        gw_print_line(stdout, "trainers   %" PRIu32, manifest->trainers);
        gw_print_line(stdout, "files      %zu, with %s in all", manifest->part_count,
                      gw_size_text(gw_ckpt_total_bytes(manifest)).text);
    }
    for (size_t i = 0; i < manifest->attached_count; i++)
        gw_print_line(stdout, "attached   %" PRIu32 " byte%s from rank %" PRIu32,
                      manifest->attached[i].bytes, gw_plural(manifest->attached[i].bytes),
                      manifest->attached[i].rank);
    gw_print_line(stdout, "tensors    %zu, with %" PRIu64 " element%s in all",
                  manifest->tensor_count, total_elements(ckpt), gw_plural(total_elements(ckpt)));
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
                  gw_plural(gw_ckpt_rows(ckpt, tensor)));
    gw_print_line(stdout, "  %s: %s", current.name, text);
}

/* Removes from a manifest's JSON the members that mean nothing for a plain model. */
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

gw_status gw_ckpt_print_json(const gw_ckpt *ckpt, gw_error *err)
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

void gw_ckpt_print(const gw_ckpt *ckpt)
{
    const gw_manifest *manifest = gw_ckpt_manifest(ckpt);
    print_summary(ckpt);
    for (size_t i = 0; i < manifest->tensor_count; i++)
        print_tensor(ckpt, &manifest->tensors[i]);
    for (size_t i = 0; i < manifest->alias_count; i++)
        gw_print_line(stdout, "  %s: an alias of %s", manifest->aliases[i].name,
                      manifest->aliases[i].target);
}
