/* fuzz_seeds DIRECTORY: makes valid inputs for each fuzz target, in DIRECTORY/TARGET. */
#include "common/base/list.h"
#include "common/config/settings.h"
#include "common/proto/view.h"
#include "common/proto/wire.h"
#include "server/checkpoint/io.h"
#include "server/checkpoint/manifest.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/state_support.h"

/* Last, because its global `err` would be shadowed by parameters in the headers above. */
#include "tests/unit/checkpoint_support.h"

static const char *corpus;

static void seed(const char *target, const void *data, size_t size)
{
    static unsigned count;
    char name[32];
    snprintf(name, sizeof name, "seed-%03u", count++);
    path directory = in(corpus, target);
    OK(gw_directory_make(directory.text, &err));
    put_file(in(directory.text, name).text, data, size);
}

static void seed_from(const char *target, path file)
{
    size_t size;
    char *data = get_file(file.text, &size);
    seed(target, data, size);
    free(data);
}

static void seed_checkpoint(size_t tensors)
{
    sample job;
    sample_init(&job, FUZZ_STEP, FUZZ_SERVERS, FUZZ_CHUNK_ELEMENTS);
    job.manifest.tensor_count = tensors;
    path saved = sample_save(&job, scratch.text, 0), file;
    seed_from("manifest", in(saved.text, GW_MANIFEST_NAME));
    for (uint32_t server = 0; server < FUZZ_SERVERS; server++) {
        OK(gw_part_path(saved.text, server, file.text, &err));
        seed_from("safetensors", file);
    }
    gw_ckpt *ckpt;
    file = in(scratch.text, "model");
    OK(gw_ckpt_open(saved.text, &ckpt, &err));
    OK(gw_ckpt_export(ckpt, file.text, &err));
    gw_ckpt_close(ckpt);
    seed_from("safetensors", file);
}

static void seed_tables(void)
{
    path file;
    seed_from("manifest", in(FUZZ_TABLES, GW_MANIFEST_NAME));
    for (uint32_t server = 0; server < FUZZ_TABLE_SERVERS; server++) {
        OK(gw_part_path(FUZZ_TABLES, server, file.text, &err));
        seed_from("safetensors", file);
    }
}

/* An array of each type, and an alias. */
static void seed_arrays(void)
{
    path saved = in(GW_FIXTURES, "checkpoint-v3-arrays"), model = in(scratch.text, "arrays");
    gw_ckpt *ckpt;
    seed_from("manifest", in(saved.text, GW_MANIFEST_NAME));
    OK(gw_ckpt_open(saved.text, &ckpt, &err));
    OK(gw_ckpt_export(ckpt, model.text, &err));
    gw_ckpt_close(ckpt);
    seed_from("safetensors", model);
}

static void seed_text(const char *text)
{
    seed("settings", text, strlen(text));
}

static void seed_options(const gw_options *options)
{
    char text[2 * GW_OPTIONS_TEXT];
    gw_options_format(options, text);
    char *end = stpcpy(text + strlen(text) + 1, "lr=0.5 schedule=step step_size=3 gamma=0.5");
    seed("settings", text, (size_t)(end - text));
}

static void seed_settings(const gw_ckpt_tensor *tensors)
{
    static const char *const texts[] = {"host",        "10.0.0.1:1", ":18600",
                                        "[::1]:65535", "fe80::1",    "restore='a b' servers=2"};
    for (size_t i = 0; i < GW_LENGTH(texts); i++)
        seed_text(texts[i]);
    for (size_t i = 0; i < SAMPLE_TENSORS; i++)
        seed_options(&tensors[i].spec.options);
    for (size_t i = 0; i < gw_settings_table.count; i++) {
        const gw_setting *row = &gw_settings_table.rows[i];
        char text[GW_SETTING_TEXT];
        snprintf(text, sizeof text, "%s=%s", row->name, row->fallback ? row->fallback : "1");
        seed_text(text);
    }
}

static void seed_frame(const gw_msg *msg)
{
    gw_buf out = {0};
    gw_frame_write(&out, msg);
    seed("frame", out.data, out.size);
    gw_buf_free(&out);
}

static void seed_empty_frames(void)
{
    for (uint32_t type = 0; type < GW_MSG_LIMIT; type++) {
        gw_frame frame = {.type = (uint16_t)type}, checked;
        gw_msg msg;
        memset(&msg, 0, sizeof msg);
        msg.type = type;
        if (gw_frame_header(&frame, 0, &checked, &err) == GW_OK)
            seed_frame(&msg);
    }
}

static void seed_full_frames(const gw_ckpt_tensor *tensor)
{
    seed_frame(&(gw_msg){.type = GW_MSG_HELLO, .hello = {GW_MAGIC, .protocol = GW_PROTOCOL}});
    seed_frame(&(gw_msg){.type = GW_MSG_DECLARE, .declaration = {.spec = tensor->spec}});
    gw_spec array = {.name = "packed", .dtype = GW_F4, .ndim = 1, .shape = {6}};
    gw_spec_set_stored(&array);
    seed_frame(
        &(gw_msg){.type = GW_MSG_BY_NAME, .declaration = {.kind = GW_ARRAY_PUT, .spec = array}});

    gw_buf inner = {0};
    gw_codec codec = gw_writer(&inner);
    gw_code_snapshot_entry(&codec, &(gw_snapshot_entry){.whole = true, .hyper = tensor->hyper});
    seed_frame(&(gw_msg){.type = GW_MSG_SNAPSHOT, .save = {.list = gw_buf_bytes(&inner)}});

    gw_view view = {.server_count = 1,
                    .trainer_count = 1,
                    .servers = &(gw_view_server){.address = "host:1", .engines = 2},
                    .trainers = &(gw_view_trainer){.presence = GW_LIVE}};
    gw_view_place(&view);
    inner.size = 0;
    gw_view_write(&view, &inner);
    seed_frame(&(gw_msg){.type = GW_MSG_VIEW, .view = gw_buf_bytes(&inner)});
    gw_buf_free(&inner);
}

/* As its records, and as its first segment with and without the head and the checksum. */
static void seed_state(const char *fixture)
{
    enum { HEAD = 27, CHECKSUM = 8 };
    gw_buf state = fixture_state(fixture);
    size_t size;
    char *segment =
        get_file(in(in(GW_FIXTURES, fixture).text, "state-0000000000000000").text, &size);
    seed("state", state.data, state.size);
    seed("state", segment, size);
    seed("state", segment + HEAD, size - HEAD - CHECKSUM);
    free(segment);
    gw_buf_free(&state);
}

int main(int argc, char **argv)
{
    CHECK_THAT(argc == 2, "usage: %s DIRECTORY", argv[0]);
    corpus = argv[1];
    make_scratch();
    gw_ckpt_tensor tensors[SAMPLE_TENSORS];
    sample_tensors(tensors, FUZZ_STEP);
    seed_checkpoint(1);
    seed_checkpoint(FUZZ_TENSORS);
    seed_tables();
    seed_arrays();
    seed_settings(tensors);
    seed_state("state-v1");
    seed_state("state-v1-restoring");
    seed_state("state-v2");
    seed_state("state-v2-restoring");
    seed_state("state-v2-arrays");
    seed_empty_frames();
    seed_full_frames(&tensors[0]);
    return 0;
}
