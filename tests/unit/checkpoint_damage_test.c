/* Whatever happens to a checkpoint's files, it is refused and the file is named. */
#include <fcntl.h>

#include "server/checkpoint/commit.h"
#include "server/checkpoint/manifest_write.h"
#include "server/checkpoint/open.h"
#include "server/checkpoint/read.h"
#include "tests/unit/checkpoint_support.h"

static const char *const files[] = {"manifest.json", "engine-00000.safetensors",
                                    "engine-00001.safetensors", "engine-00002.safetensors"};

/* Three tensors have every type and plane, and keep the byte-by-byte runs short. */
static path save_small(sample *job, const char *directory, uint32_t salt)
{
    sample_init(job, 7, 3, 8);
    job->manifest.tensor_count = 3;
    job->salt = salt;
    return sample_save(job, directory, 0);
}

static void expect_blame(const char *directory, const char *file, size_t at)
{
    CHECK_THAT(open_and_verify(directory) == GW_ERR_STORAGE, "%s, byte %zu", file, at);
    CHECK_HAS(err.text, file);
}

static void damage_every_byte(const char *directory, const char *file)
{
    size_t bytes;
    char *good = get_file(file, &bytes);
    int fd = open(file, O_WRONLY);
    for (size_t at = 0; at < bytes; at++) {
        char bad = (char)(good[at] ^ 1 << at % 8);
        CHECK(pwrite(fd, &bad, 1, (off_t)at) == 1);
        expect_blame(directory, file, at);
        CHECK(pwrite(fd, good + at, 1, (off_t)at) == 1);
    }
    CHECK(pwrite(fd, " ", 1, (off_t)bytes) == 1);
    expect_blame(directory, file, bytes);
    for (size_t at = bytes; at-- > 0;) {
        CHECK(ftruncate(fd, (off_t)at) == 0);
        expect_blame(directory, file, at);
    }
    CHECK(close(fd) == 0 && unlink(file) == 0);
    expect_blame(directory, file, 0);
    CHECK(mkfifo(file, 0666) == 0);
    expect_blame(directory, file, 0);
    put_file(file, good, bytes);
    free(good);
}

/* An older checkpoint lies beside the damaged one, and must not be taken in its place. */
static void no_byte_escapes_the_checksums(void)
{
    sample job;
    save_small(&job, "bytes", 0);
    path saved = save_small(&job, "bytes", 1);
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        damage_every_byte("bytes", in(saved.text, files[i]).text);
        expect_sample("bytes", &job);
    }
}

static void a_file_from_another_save_is_refused(void)
{
    sample job;
    path ours = save_small(&job, "swap", 0), theirs = save_small(&job, "swap", 1);
    gw_ckpt *ckpt;
    OK(gw_ckpt_open(ours.text, &ckpt, &err));
    path file = in(ours.text, files[1]);
    CHECK(rename(in(theirs.text, files[1]).text, file.text) == 0);
    CHECK(utimensat(AT_FDCWD, file.text, (struct timespec[]){{1, 0}, {1, 0}}, 0) == 0);
    REFUSED(gw_ckpt_verify(ckpt, &err), "engine-00000.safetensors changed while it was in use");
    gw_ckpt_close(ckpt);
    REFUSED(gw_ckpt_open(ours.text, &ckpt, &err), "engine-00000.safetensors is damaged");
}

static void a_short_read_checks_its_whole_chunk(void)
{
    sample job;
    sample_init(&job, 1, 1, 64);
    job.manifest.tensor_count = 1;
    path file = in(sample_save(&job, "short", 0).text, files[1]);
    size_t bytes;
    char *data = get_file(file.text, &bytes);
    data[bytes - 1] ^= 1;
    put_file(file.text, data, bytes);
    free(data);

    gw_ckpt *ckpt;
    float out;
    OK(gw_ckpt_open("short", &ckpt, &err));
    expect_range(ckpt, &job, 0, GW_PLANE_VALUES, 0, 39);
    REFUSED(
        gw_ckpt_read(ckpt, gw_ckpt_find(ckpt, "weight"), GW_PLANE_STATE1, 1, 1, &out, NULL, &err),
        "chunk 0 of 'weight' (exp_avg_sq)");
    gw_ckpt_close(ckpt);
}

static bool lose_one(const sample *job, uint32_t server, size_t tensor, uint64_t chunk)
{
    return spread(job, server, tensor, chunk) && !(tensor == 0 && chunk == 2);
}

static bool double_one(const sample *job, uint32_t server, size_t tensor, uint64_t chunk)
{
    return spread(job, server, tensor, chunk) || (tensor == 0 && chunk == 3 && server == 2);
}

static bool lose_and_double(const sample *job, uint32_t server, size_t tensor, uint64_t chunk)
{
    return double_one(job, server, tensor, chunk) && !(tensor == 0 && chunk == 2);
}

static void expect_no_commit(sample *job, const char *words)
{
    path draft = sample_draft(job, "chunks"), saved;
    REFUSED(gw_ckpt_commit("chunks", draft.text, &job->manifest, 1, saved.text, &err), words);
    CHECK(!has_checkpoint("chunks"));
    REFUSED(open_and_verify(draft.text), words);
}

static void missing_and_doubled_chunks_are_refused(void)
{
    sample job;
    sample_init(&job, 1, 3, 8);
    job.owns = lose_one;
    expect_no_commit(&job, "manifest.json lists hold only 4 of the 5 chunks of 'weight'");
    job.owns = double_one;
    expect_no_commit(&job, "engine-00002.safetensors is damaged: it has chunk 3 of 'weight'");
    CHECK_HAS(err.text, "engine-00001.safetensors");
    job.owns = lose_and_double;
    expect_no_commit(&job, "chunk 3 of 'weight'");
}

/* Changes the manifest as a faulty or hostile writer could, with a checksum that fits. */
static void expect_edit_refused(const char *from, const char *to, const char *words)
{
    size_t bytes;
    char *good = get_file("edited/step-0000000007/manifest.json", &bytes), *bad;
    const char *at = strstr(good, from);
    CHECK_THAT(at, "%s", from);
    CHECK(asprintf(&bad, "%.*s%s%s", (int)(at - good), good, to, at + strlen(from)) > 0);
    if (at > good + GW_MANIFEST_HASHED_FROM)
        gw_manifest_set_checksum(bad, strlen(bad), GW_MANIFEST_VERSION);
    put_file("edited/step-0000000007/manifest.json", bad, strlen(bad));
    REFUSED(open_and_verify("edited"), words);
    CHECK(!strchr(err.text, '\x1b'));
    put_file("edited/step-0000000007/manifest.json", good, bytes);
    free(good);
    free(bad);
}

#define ALIAS(name, target) "{\"name\": \"" name "\", \"target\": \"" target "\"}"

static void expect_aliases_refused(const char *aliases, const char *words)
{
    char members[256];
    snprintf(members, sizeof members, "\"aliases\": [%s], \"parts\"", aliases);
    expect_edit_refused("\"parts\"", members, words);
}

static void a_wrong_manifest_is_explained(void)
{
    sample job;
    save_small(&job, "edited", 0);
    expect_edit_refused("\"version\": 3", "\"version\": 12", "manifest.json has format version 12");
    expect_edit_refused("\"version\": 3", "\"version\": 2", "'id' is unknown");
    expect_edit_refused("\"parent\": null", "\"parent\": \"12\"", "parent is missing or not valid");
    expect_edit_refused("\"mid_iteration\": false,", "", "mid_iteration is missing");
    expect_edit_refused("\"chunk_elements\": 8", "\"chunk_elements\": 0", "chunk_elements is");
    expect_edit_refused("\"chunk_elements\": 8", "\"chunk_elements\": 7", "does not agree");
    expect_edit_refused("\"trainers\": 3,", "", "trainers is missing");
    expect_edit_refused("\"trainers\"", "\"step\"", "'step' is unknown or repeated");
    expect_edit_refused("\"step\": 7", "\"step\": -7", "step is missing or not valid");
    expect_edit_refused("\"half\"", "\"weight\"", "tensor 'weight' twice");
    expect_edit_refused("\"F16\"", "\"F17\"", "dtype");
    expect_edit_refused("\"F16\"", "\"U64\"", "tensor 'half' is not valid");
    expect_edit_refused("\"half\"", "\"half\", \"stored\": true", "'index/half' does not agree");
    expect_aliases_refused(ALIAS("tied", "absent"), "alias 'tied'");
    expect_aliases_refused(ALIAS("half", "weight"), "alias 'half'");
    expect_aliases_refused(ALIAS("tied", "half") "," ALIAS("tied", "weight"), "alias 'tied'");
    expect_aliases_refused(ALIAS("", "half"), "an alias's name or target");
    expect_edit_refused("\"F16\"", "\"BF16\"", "'values/half' does not agree");
    expect_edit_refused("rule=adamw", "rule=\\u001b[2J", "tensor 'half' is not valid");
    expect_edit_refused("\"hex\": \"00", "\"hex\": \"0g", "attached state");
    expect_edit_refused("\"tensors\": [",
                        "\"tensors\": [{\"name\": \"huge\", \"dtype\": \"F32\", \"step\": 0, "
                        "\"shape\": [1099511627776], \"declared\": \"\", \"current\": \"\"},",
                        "only 0 of the 137438953472 chunks of 'huge'");
    CHECK(truncate("edited/step-0000000007/manifest.json", GW_MANIFEST_MAX_BYTES + 1) == 0);
    REFUSED(open_and_verify("edited"), "a manifest has at most");
}

int main(void)
{
    enter_scratch();
    no_byte_escapes_the_checksums();
    a_file_from_another_save_is_refused();
    a_short_read_checks_its_whole_chunk();
    missing_and_doubled_chunks_are_refused();
    a_wrong_manifest_is_explained();
    return 0;
}
