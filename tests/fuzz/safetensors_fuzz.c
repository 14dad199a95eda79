/* A safetensors file, both as a plain model and as one part of an otherwise good checkpoint. */
#include "server/checkpoint/buckets_read.h"
#include "server/checkpoint/manifest_read.h"
#include "server/checkpoint/open.h"
#include "server/checkpoint/part_index.h"
#include "server/checkpoint/read.h"
#include "server/checkpoint/reader.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/checkpoint_support.h"

/* The first part of each is the input. */
static path dense, tables, input;

static void copy_to_tables(const char *name)
{
    size_t size;
    char *data = get_file(in(FUZZ_TABLES, name).text, &size);
    put_file(in(tables.text, name).text, data, size);
    free(data);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    sample job;
    make_scratch();
    sample_init(&job, FUZZ_STEP, FUZZ_SERVERS, FUZZ_CHUNK_ELEMENTS);
    job.manifest.tensor_count = FUZZ_TENSORS;
    dense = sample_save(&job, scratch.text, 0);
    tables = in(scratch.text, "tables");
    OK(gw_directory_make(tables.text, &err));
    copy_to_tables(GW_MANIFEST_NAME);
    copy_to_tables("engine-00001.safetensors");
    return 0;
}

static void open_as_model(void)
{
    gw_ckpt *ckpt;
    if (gw_ckpt_open(input.text, &ckpt, &err) != GW_OK) {
        check_refusal(&err, input.text);
        return;
    }
    /* Whatever the header promises lies inside the file, so only a value can be refused. */
    if (gw_ckpt_verify(ckpt, &err) != GW_OK)
        CHECK_HAS(err.text, "too large for fp32");
    gw_ckpt_close(ckpt);
}

/* As gw_ckpt_open() does, but without comparing the size and checksum with the manifest's. */
static gw_status load_part(gw_ckpt *ckpt, uint32_t server)
{
    path name;
    gw_file file;
    uint64_t checksum;
    OK(gw_part_path(ckpt->path, server, name.text, &err));
    OK(gw_file_open(&file, name.text, &err));
    ckpt->checked[server] = file.stat;
    gw_status status = gw_ckpt_load_part(ckpt, server, &file, &checksum, &err);
    gw_file_close(&file);
    return status;
}

/* Each range is read on its own, so that one wrong checksum does not hide the chunks after it. */
static void read_plane(const gw_ckpt *ckpt, const gw_ckpt_tensor *tensor, gw_plane plane)
{
    float out[FUZZ_CHUNK_ELEMENTS + 3];
    uint64_t elements = gw_spec_elements(&tensor->spec), room = sizeof out / sizeof *out, updates;
    for (uint64_t first = 0; first < elements; first += room) {
        uint64_t count = elements - first < room ? elements - first : room;
        if (gw_ckpt_read(ckpt, tensor, plane, first, count, out, &updates, &err) == GW_OK)
            continue;
        check_refusal(&err, input.text);
        CHECK_HAS(err.text, "checksum");
    }
}

static void read_buckets(const gw_ckpt *ckpt, const gw_ckpt_tensor *table)
{
    for (uint32_t bucket = 0; bucket < GW_BUCKETS; bucket++)
        if (gw_ckpt_read_bucket(ckpt, table, bucket, &(gw_bucket_reader){0}, &err) != GW_OK)
            CHECK_HAS(err.text, "checksum");
}

static void read_tensor(const gw_ckpt *ckpt, const gw_ckpt_tensor *tensor)
{
    if (tensor->spec.sparse)
        read_buckets(ckpt, tensor);
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
        if (gw_plane_name(&tensor->spec, plane))
            read_plane(ckpt, tensor, plane);
}

static void open_as_part(path saved, const uint8_t *data, size_t size)
{
    OK(gw_part_path(saved.text, 0, input.text, &err));
    put_file(input.text, data, size);
    gw_ckpt *ckpt = calloc(1, sizeof *ckpt);
    CHECK(ckpt);
    strcpy(ckpt->path, saved.text);
    OK(gw_manifest_read(in(saved.text, GW_MANIFEST_NAME).text, &ckpt->manifest, &err));
    OK(gw_ckpt_index_names(ckpt, GW_MANIFEST_NAME, &err));
    gw_status status = GW_OK;
    for (uint32_t server = 0; server < ckpt->manifest.part_count && status == GW_OK; server++)
        status = load_part(ckpt, server);
    if (status == GW_OK)
        status = gw_ckpt_map_chunks(ckpt, &err);
    if (status != GW_OK)
        check_refusal(&err, saved.text);
    for (size_t i = 0; i < ckpt->manifest.tensor_count && status == GW_OK; i++)
        read_tensor(ckpt, &ckpt->manifest.tensors[i]);
    gw_ckpt_close(ckpt);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    open_as_part(dense, data, size);
    open_as_part(tables, data, size);
    open_as_model();
    return 0;
}
