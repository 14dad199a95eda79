/* When a replacement that is blocked on one tensor skips steps of the others. */
#include <stdlib.h>

#include "client/core/connections/parts.h"
#include "client/core/steps/align.h"
#include "client/core/steps/jumps.h"
#include "tests/unit/check.h"

enum { BLOCKED, FIRST, SECOND, TENSORS };

static gw_settings settings;
static gw_time now;
static gw_trainer trainer;
static gw_handle tensors[TENSORS], *handles[TENSORS];
static gw_trainer_lane lane;
static gw_part part = {.lane = &lane, .answer_due = true};
static gw_op push = {.kind = GW_OP_PUSH, .awaited = true};

static void block_on_a_new_push(void)
{
    push.id += 2;
    gw_align_push(&tensors[BLOCKED]);
}

static void stop(void)
{
    for (uint32_t id = 0; id < TENSORS; id++) {
        gw_tensor_align_free(tensors[id].align);
        free(tensors[id].jumps);
    }
    free(trainer.align);
    free(trainer.jumps);
}

static void start(void)
{
    stop();
    gw_settings_init(&settings);
    trainer = (gw_trainer){.session.context = {.settings = &settings, .now = &now},
                           .handles = {.data = (void *)handles, .size = sizeof handles},
                           .align = gw_align_new(),
                           .jumps = gw_jumps_new()};
    gw_list_init(&trainer.joining);
    gw_list_init(&trainer.queued);
    for (uint32_t id = 0; id < TENSORS; id++) {
        handles[id] = &tensors[id];
        tensors[id] = (gw_handle){.trainer = &trainer, .id = id, .next = 10, .pushed = 10};
        tensors[id].align = gw_tensor_align_new(&tensors[id]);
        tensors[id].jumps = gw_tensor_jumps_new();
        gw_list_init(&tensors[id].ops);
    }
    tensors[BLOCKED].parts = &part;
    tensors[BLOCKED].part_count = 1;
    push.link = (gw_link){0};
    gw_list_add(&tensors[BLOCKED].ops, &push.link);
    block_on_a_new_push();
}

/* How long the tensor's next step waits for the skip. */
static gw_time wait_for_skip(uint32_t id)
{
    uint64_t step = tensors[id].next;
    gw_time since = now;
    gw_align_note(&trainer, &(gw_awaited_body){.head.tensor = id, .step = step});
    for (gw_align_progress(&trainer); tensors[id].next == step; gw_align_progress(&trainer)) {
        now += GW_MS;
        CHECK(now - since < GW_SECOND);
    }
    return now - since;
}

static bool skips_with_patience(uint32_t id, gw_time patience)
{
    gw_time wait = wait_for_skip(id);
    return wait >= patience && wait <= 2 * patience;
}

static void test_one_wait_lets_each_tensor_skip_one_step(void)
{
    start();
    CHECK(skips_with_patience(FIRST, GW_TICK));
    CHECK(wait_for_skip(SECOND) == 0);
    for (int iteration = 0; iteration < 5; iteration++) {
        CHECK(skips_with_patience(FIRST, 2 * GW_TICK));
        CHECK(wait_for_skip(SECOND) == 0);
    }
}

static void test_a_first_push_skips_at_once_but_only_once(void)
{
    start();
    tensors[BLOCKED].pushed = 0;
    CHECK(wait_for_skip(FIRST) == 0);
    CHECK(skips_with_patience(FIRST, GW_TICK));
}

static void test_patience_grows_with_skips_and_shrinks_without(void)
{
    start();
    trainer.overtaken = true;
    for (int skips = 0; skips < 4; skips++) {
        CHECK(skips_with_patience(FIRST, GW_TICK << skips));
        block_on_a_new_push();
    }
    for (int pushes = 0; pushes < 3 * 64; pushes++)
        block_on_a_new_push();
    CHECK(skips_with_patience(FIRST, 2 * GW_TICK));
}

static void test_two_ranks_do_not_keep_skipping_at_the_same_moments(void)
{
    gw_time waits[2][4];
    bool apart = false;
    for (uint32_t rank = 0; rank < 2; rank++) {
        start();
        trainer.session.rank = rank;
        trainer.overtaken = true;
        for (size_t i = 0; i < GW_LENGTH(*waits); i++) {
            waits[rank][i] = wait_for_skip(FIRST);
            apart |= rank && waits[0][i] / GW_TICK != waits[1][i] / GW_TICK;
            block_on_a_new_push();
        }
    }
    CHECK(apart);
}

int main(void)
{
    test_one_wait_lets_each_tensor_skip_one_step();
    test_a_first_push_skips_at_once_but_only_once();
    test_patience_grows_with_skips_and_shrinks_without();
    test_two_ranks_do_not_keep_skipping_at_the_same_moments();
    stop();
    return 0;
}
