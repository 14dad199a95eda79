/* Saving is atomic, the newest is the last committed, and pruning takes only ancestors. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "common/base/text.h"
#include "server/checkpoint/prune.h"
#include "tests/unit/checkpoint_support.h"

static void the_newest_is_the_last_committed(void)
{
    static const struct {
        uint64_t step;
        const char *name;
    } saves[] = {{10, "step-0000000010"},   {20, "step-0000000020"},
                 {20, "step-0000000020.1"}, {10, "step-0000000010.2"},
                 {15, "step-0000000015.2"}, {12345678901, "step-12345678901.2"}};
    CHECK(!has_checkpoint("order/deep"));
    for (uint32_t i = 0; i < sizeof saves / sizeof *saves; i++) {
        sample job;
        sample_init(&job, saves[i].step, 2, 8);
        job.salt = i;
        path saved = sample_save(&job, "order/deep/", 0);
        CHECK(strcmp(saved.text, in(in(scratch.text, "order/deep").text, saves[i].name).text) == 0);
        CHECK(has_checkpoint("order/deep") && count_entries("order/deep") == i + 1);
        expect_sample("order/deep", &job);
    }
    CHECK(!has_checkpoint("order"));
    REFUSED(open_and_verify("order"), "holds no checkpoint");
}

/* Saves checkpoint `id`. Its job is the id's hundreds. */
static path save(const char *directory, uint64_t id, uint64_t parent, uint64_t step, uint64_t keep)
{
    sample job;
    sample_init(&job, step, 1, 8);
    job.manifest.id = id;
    job.manifest.parent = parent;
    job.manifest.job = id / 100;
    job.manifest.mid_iteration = step % 10 == 7;
    return sample_save(&job, directory, keep);
}

/* `wanted` has the steps in the checkpoints' names, newest first. */
static void expect_steps(const char *directory, const char *wanted)
{
    char got[256] = "";
    gw_ckpt_list list;
    OK(gw_ckpt_list_read(directory, &list, &err));
    for (size_t i = 0; i < list.count; i++)
        gw_append(got, sizeof got, "%s%" PRIu64, i ? " " : "", list.ids[i].step);
    free(list.ids);
    CHECK_THAT(strcmp(got, wanted) == 0, "%s has %s, not %s", directory, got, wanted);
}

static void pruning_follows_descent_and_not_steps(void)
{
    for (uint64_t i = 1; i <= 5; i++)
        save("falling", 100 * i, 100 * (i - 1), 60 - 10 * i, 2);
    expect_steps("falling", "10 20");
}

static void a_branch_prunes_only_its_own_ancestors(void)
{
    for (uint64_t i = 1; i <= 4; i++)
        save("branch", 100 + i, 99 + i, 100 * i, 0);
    save("branch", 201, 102, 210, 2);
    expect_steps("branch", "210 400 300 200");
    save("branch", 202, 201, 220, 2);
    expect_steps("branch", "220 210 400 300");
    save("branch", 301, 0, 10, 1);
    expect_steps("branch", "10 220 210 400 300");
    save("branch", 401, 104, 500, 1);
    expect_steps("branch", "500 10 220 210");
}

static void unknown_descent_is_never_pruned(void)
{
    save("unknown", 0, 0, 10, 1);
    save("unknown", 0, 0, 20, 1);
    save("unknown", 101, 0, 30, 1);
    save("unknown", 102, 101, 40, 1);
    expect_steps("unknown", "40 20 10");
}

static void a_gap_does_not_stop_pruning(void)
{
    save("gap", 101, 0, 10, 3);
    path second = save("gap", 102, 101, 20, 3), third = save("gap", 103, 102, 30, 3);
    CHECK(rename(third.text, "gap/best") == 0 && rename(second.text, "moved") == 0);
    save("gap", 104, 103, 40, 2);
    expect_steps("gap", "40 10");
    save("gap", 201, 104, 50, 2);
    expect_steps("gap", "50 40");
    OK(open_and_verify("gap/best"));
}

static void a_later_save_that_is_moved_in_is_no_ancestor(void)
{
    save("moved-in", 101, 0, 20, 0);
    save("moved-in", 201, 101, 20, 0);
    CHECK(rename(save("final", 202, 201, 90, 0).text, "moved-in/step-0000000090") == 0);
    save("moved-in", 301, 201, 30, 1);
    expect_steps("moved-in", "30 90");
}

/* Here, steps that end in 7 are in the middle of an iteration. */
static void a_save_in_mid_iteration_displaces_nothing(void)
{
    gw_ckpt *ckpt;
    path only = save("mid", 101, 0, 7, 1);
    REFUSED(open_and_verify("mid"), only.text);
    OK(open_and_verify(only.text));

    save("mid", 201, 0, 10, 0);
    save("mid", 202, 201, 20, 0);
    CHECK(!gw_ckpt_passes_over("mid", &err));
    path last = save("mid", 203, 202, 27, 1);
    expect_steps("mid", "27 20 10 7");
    CHECK(gw_ckpt_passes_over("mid", &err));
    CHECK_HAS(err.text, basename(last.text));
    OK(gw_ckpt_open("mid", &ckpt, &err));
    CHECK(gw_ckpt_manifest(ckpt)->id == 202);
    gw_ckpt_close(ckpt);

    save("mid", 301, 203, 30, 2);
    expect_steps("mid", "30 27 20 7");
    save("mid", 302, 301, 40, 2);
    expect_steps("mid", "40 30 7");
}

static void pruning_leaves_what_others_wrote(void)
{
    path elsewhere = save("elsewhere", 101, 0, 2, 0);
    save("shared", 102, 101, 3, 0);
    put_file("shared/step-0000000003/model.safetensors", "mine", 4);
    put_file("shared/notes", "mine", 4);
    CHECK(mkdir("shared/step-0000000001", 0777) == 0);
    put_file("shared/step-0000000001/manifest.json", "{}", 2);
    put_file("shared/step-0000000001/engine-00000.safetensors", "mine", 4);
    CHECK(symlink(elsewhere.text, "shared/step-0000000002") == 0);
    CHECK(symlink(elsewhere.text, "shared/.gradwire-staging-link") == 0);

    save("shared", 103, 102, 4, 1);
    CHECK(count_entries("shared") == 6 && count_entries("shared/step-0000000001") == 2);
    CHECK(count_entries("shared/step-0000000003") == 1);
    CHECK(exists("shared/step-0000000003/model.safetensors"));
    gw_ckpt_discard(elsewhere.text);
    OK(open_and_verify(elsewhere.text));
}

/* Saves step 1 in `directory`, and prepares `next` for step 2. */
static void begin_second_save(const char *directory, sample *first, sample *next, path *draft)
{
    sample_init(first, 1, 2, 8);
    first->manifest.id = 1;
    sample_save(first, directory, 1);
    sample_init(next, 2, 2, 8);
    next->manifest.parent = 1;
    next->salt = 1;
    OK(gw_ckpt_begin(directory, draft->text, &err));
}

static bool die(void *context, const gw_ckpt_chunk *chunk)
{
    (void)context;
    return chunk->index < 2 || raise(SIGKILL) == 0;
}

static void a_killed_writer_harms_nothing(void)
{
    sample first, next;
    path draft, saved;
    begin_second_save("killed", &first, &next, &draft);
    pid_t child = fork();
    if (child == 0) {
        next.written = die;
        _exit(sample_write(&next, draft.text, 0));
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
    REFUSED(gw_ckpt_commit("killed", draft.text, &next.manifest, 1, saved.text, &err),
            "engine-00000.safetensors");
    expect_sample("killed", &first);

    sample_save(&next, "killed", 1);
    CHECK(count_entries("killed") == 1);
    expect_sample("killed", &next);
    REFUSED(sample_write(&next, draft.text, 1), "must share the checkpoint directory");
}

static void limit_files(rlim_t bytes)
{
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
    CHECK(setrlimit(RLIMIT_FSIZE, &limit) == 0);
}

static bool fill_disk(void *context, const gw_ckpt_chunk *chunk)
{
    (void)context, (void)chunk;
    limit_files(100);
    return true;
}

static void a_full_disk_harms_nothing(void)
{
    sample first, next;
    path draft, saved;
    begin_second_save("full", &first, &next, &draft);
    limit_files(100); /* SIGXFSZ would end the test */
    REFUSED(sample_write(&next, draft.text, 0), "engine-00000.safetensors: File too large");

    limit_files(RLIM_INFINITY);
    signal(SIGXFSZ, SIG_IGN);
    next.written = fill_disk;
    REFUSED(sample_write(&next, draft.text, 0), "engine-00000.safetensors: File too large");
    CHECK(count_entries(draft.text) == 0);

    limit_files(RLIM_INFINITY);
    next.written = NULL;
    OK(sample_write(&next, draft.text, 0));
    OK(sample_write(&next, draft.text, 1));
    limit_files(100);
    REFUSED(gw_ckpt_commit("full", draft.text, &next.manifest, 1, saved.text, &err),
            "manifest.json: File too large");
    limit_files(RLIM_INFINITY);
    gw_ckpt_discard(draft.text);
    CHECK(count_entries("full") == 1);
    expect_sample("full", &first);
}

static size_t released, release_limit;

/* Spoils the chunk, as the next update would. */
static bool release(void *context, const gw_ckpt_chunk *chunk)
{
    (void)context;
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
        if (chunk->planes[plane])
            *(unsigned char *)chunk->planes[plane] ^= 0xff;
    return ++released < release_limit;
}

static void each_chunk_is_released_once_and_then_left_alone(void)
{
    enum { CHUNKS = 5 + 3 + 2 + 1 + 1 + 1 + 1 + 2 };
    sample job;
    sample_init(&job, 1, 1, 8);
    job.written = release;
    release_limit = SIZE_MAX;
    expect_sample(sample_save(&job, "released", 0).text, &job);
    CHECK(released == CHUNKS);

    path draft;
    OK(gw_ckpt_begin("released", draft.text, &err));
    released = 0;
    release_limit = 3;
    REFUSED(sample_write(&job, draft.text, 0), "cancelled");
    CHECK(released == 3 && count_entries(draft.text) == 0);
}

static void an_unusable_directory_is_named(void)
{
    path draft;
    put_file("plain", "", 0);
    REFUSED(gw_ckpt_begin("plain/below", draft.text, &err), "plain: Not a directory");
    REFUSED(gw_ckpt_begin("", draft.text, &err), "empty");
}

int main(void)
{
    enter_scratch();
    the_newest_is_the_last_committed();
    pruning_follows_descent_and_not_steps();
    a_branch_prunes_only_its_own_ancestors();
    unknown_descent_is_never_pruned();
    a_gap_does_not_stop_pruning();
    a_later_save_that_is_moved_in_is_no_ancestor();
    a_save_in_mid_iteration_displaces_nothing();
    pruning_leaves_what_others_wrote();
    a_killed_writer_harms_nothing();
    a_full_disk_harms_nothing();
    each_chunk_is_released_once_and_then_left_alone();
    an_unusable_directory_is_named();
    return 0;
}
