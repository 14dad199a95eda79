/* Plain safetensors files, both as input and as the result of an export. */
#include "tests/unit/checkpoint_support.h"

#define MODEL "model.safetensors"

/* Byte i of the data is i. */
static void put_model(const char *header, size_t data_bytes)
{
    uint64_t length = strlen(header);
    char *file = malloc(sizeof length + length + data_bytes + 1);
    CHECK(file);
    memcpy(file, &length, sizeof length);
    memcpy(file + sizeof length, header, length + 1);
    for (size_t i = 0; i < data_bytes; i++)
        file[sizeof length + length + i] = (char)i;
    put_file(MODEL, file, sizeof length + length + data_bytes);
    free(file);
}

#define ENTRY(name, dtype, shape, offsets)                                                         \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

static void unknown_types_and_deep_shapes_are_left_out(void)
{
    // clang-format off
    put_model("{\"__metadata__\":{\"format\":\"pt\"},"
              ENTRY("w", "BF16", "2,3", "12,24") ","
              ENTRY("batches", "I64", "", "0,8") ","
              ENTRY("packed", "F4", "2", "24,25") ","
              ENTRY("deep", "F16", "1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1", "25,27") ","
              ENTRY("novel", "F2", "0", "27,27") ","
              ENTRY("none", "F16", "0", "12,12") ","
              ENTRY("b", "F32", "", "8,12") "}   ", 27);
    // clang-format on
    gw_ckpt *ckpt;
    OK(gw_ckpt_open(MODEL, &ckpt, &err));
    CHECK(gw_ckpt_is_model(ckpt) && strcmp(gw_ckpt_path(ckpt), in(scratch.text, MODEL).text) == 0);
    CHECK(gw_ckpt_manifest(ckpt)->tensor_count == 5 && gw_ckpt_left_out(ckpt) == 2);
    CHECK(gw_ckpt_find(ckpt, "batches")->spec.dtype == GW_I64);
    CHECK(gw_spec_bytes(&gw_ckpt_find(ckpt, "packed")->spec) == 1);
    CHECK(!gw_ckpt_find(ckpt, "novel") && gw_ckpt_find(ckpt, "b")->spec.ndim == 0);

    const gw_ckpt_tensor *w = gw_ckpt_find(ckpt, "w");
    CHECK(w->spec.dtype == GW_BF16 && w->spec.ndim == 2 && w->spec.shape[1] == 3 && w->step == 0);
    char out[4];
    uint64_t updates = 1;
    OK(gw_ckpt_read(ckpt, w, GW_PLANE_VALUES, 4, 2, out, &updates, &err));
    CHECK(memcmp(out, "\x14\x15\x16\x17", 4) == 0 && updates == 0);
    CHECK(gw_ckpt_read(ckpt, w, GW_PLANE_MASTER, 0, 1, out, NULL, &err) == GW_ERR_INVALID);
    gw_ckpt_close(ckpt);
}

/* `prefix`, `count` times `unit`, then `suffix`. */
static void put_long_model(const char *prefix, const char *unit, size_t count, const char *suffix)
{
    char *header = malloc(strlen(prefix) + count * strlen(unit) + strlen(suffix) + 1);
    CHECK(header);
    char *end = stpcpy(header, prefix);
    for (size_t i = 0; i < count; i++)
        end = stpcpy(end, unit);
    stpcpy(end, suffix);
    put_model(header, 0);
    free(header);
}

static void metadata_may_be_null_or_long(void)
{
    put_model("{\"__metadata__\":null}", 0);
    OK(open_and_verify(MODEL));
    put_long_model("{\"__metadata__\":{\"picture\":\"", "abcd", 200000, "\"}}");
    OK(open_and_verify(MODEL));
}

static void broken_models_are_explained(void)
{
    static const struct {
        const char *header;
        size_t data_bytes;
        const char *words;
    } cases[] = {
        {"", 0, "lacks an object"},
        {"{} x", 0, "something follows"},
        {"{\"w\" 1}", 0, "lacks a colon"},
        {"{\"w\":{\"dtype\":\"F32\"}}", 0, "'w' lacks a type, shape and offsets"},
        {"{" ENTRY("w", "F32", "2", "0,8") "}", 7, "its header describes"},
        {"{" ENTRY("w", "F32", "2", "0,8") "}", 9, "its header describes"},
        {"{" ENTRY("w", "F32", "3", "0,8") "}", 8, "that agree"},
        {"{" ENTRY("w", "F4", "3", "0,1") "}", 1, "that agree"},
        {"{" ENTRY("w", "F32", "-2", "0,8") "}", 8, "that agree"},
        {"{" ENTRY("w", "I8", "8", "8,0") "}", 8, "that agree"},
        {"{" ENTRY("w", "F32", "4294967296,4294967296", "0,0") "}", 0, "that agree"},
        {"{" ENTRY("w", "F32", "1", "0,4") "," ENTRY("v", "F32", "1", "2,6") "}", 6,
         "'v' does not"},
        {"{" ENTRY("w", "F32", "1", "0,4") "," ENTRY("w", "F32", "1", "4,8") "}", 8, "twice"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        put_model(cases[i].header, cases[i].data_bytes);
        REFUSED(open_and_verify(MODEL), cases[i].words);
        CHECK_HAS(err.text, MODEL);
    }
    put_long_model("{\"w\":[", "{},", 1000000, "{}]}");
    REFUSED(open_and_verify(MODEL), "is longer than");
    put_file(MODEL, "PK\x03\x04 a zip archive", 18);
    REFUSED(open_and_verify(MODEL), "does not start like a safetensors file");
    put_file(MODEL, "\xff\xff\0\0\0\0\0\0{", 9);
    REFUSED(open_and_verify(MODEL), "ends inside its header");
    REFUSED(open_and_verify("absent"), "absent: No such file");
    REFUSED(open_and_verify(GW_FIXTURES "/checkpoint-v1/engine-00000.safetensors"),
            "name its directory");
}

static void expect_exported(const gw_ckpt *model, const sample *job, size_t tensor)
{
    const gw_spec *spec = &job->tensors[tensor].spec;
    bool reserved = strcmp(spec->name, "__metadata__") == 0;
    const gw_ckpt_tensor *got = gw_ckpt_find(model, reserved ? "__metadata____" : spec->name);
    CHECK(got && got->spec.dtype == spec->dtype && got->spec.ndim == spec->ndim);
    CHECK(memcmp(got->spec.shape, spec->shape, sizeof spec->shape) == 0);
    uint64_t elements = gw_spec_elements(spec);
    size_t bytes = elements * gw_dtype_size(spec->dtype);
    void *wanted = sample_range(job, tensor, GW_PLANE_VALUES, 0, elements),
         *out = malloc(bytes + 1);
    OK(gw_ckpt_read(model, got, GW_PLANE_VALUES, 0, elements, out, NULL, &err));
    CHECK_THAT(memcmp(out, wanted, bytes) == 0, "tensor %zu", tensor);
    free(wanted);
    free(out);
}

static void an_export_has_every_value(void)
{
    sample job;
    sample_init(&job, 9, 3, 1000);
    job.tensors[0].spec.shape[0] = 50001;
    job.tensors[3].spec.name = "__metadata___";
    gw_ckpt *ckpt, *model;
    OK(gw_ckpt_open(sample_save(&job, "whole", 0).text, &ckpt, &err));
    OK(gw_ckpt_export(ckpt, MODEL, &err));
    OK(gw_ckpt_open(MODEL, &model, &err));
    CHECK(gw_ckpt_manifest(model)->tensor_count == SAMPLE_TENSORS);
    for (size_t i = 0; i < SAMPLE_TENSORS; i++)
        expect_exported(model, &job, i);
    gw_ckpt_close(model);
    gw_ckpt_close(ckpt);
}

static void a_failed_export_changes_nothing(void)
{
    sample job;
    sample_init(&job, 9, 1, 8);
    path saved = sample_save(&job, "failing", 0), part = in(saved.text, "engine-00000.safetensors");
    gw_ckpt *ckpt;
    OK(gw_ckpt_open(saved.text, &ckpt, &err));
    REFUSED(gw_ckpt_export(ckpt, part.text, &err), "being exported");
    REFUSED(gw_ckpt_export(ckpt, in(saved.text, "manifest.json").text, &err), "being exported");
    REFUSED(gw_ckpt_export(ckpt, "failing", &err), "not a regular file");
    REFUSED(gw_ckpt_export(ckpt, "absent/out", &err), "absent/out was not written");

    size_t bytes;
    put_file("failing/out", "before", 6);
    CHECK(unlink(part.text) == 0);
    REFUSED(gw_ckpt_export(ckpt, "failing/out", &err), "engine-00000.safetensors is missing");
    char *after = get_file("failing/out", &bytes);
    CHECK(strcmp(after, "before") == 0 && count_entries("failing") == 2);
    free(after);
    gw_ckpt_close(ckpt);
}

int main(void)
{
    enter_scratch();
    unknown_types_and_deep_shapes_are_left_out();
    metadata_may_be_null_or_long();
    broken_models_are_explained();
    an_export_has_every_value();
    a_failed_export_changes_nothing();
    return 0;
}
