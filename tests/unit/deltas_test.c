/* 8-bit deltas: how near they come, and that what they leave out is not lost. */
#include <math.h>

#include "common/base/random.h"
#include "common/math/deltas.h"
#include "tests/unit/check.h"

enum { COUNT = 3 * GW_DELTA_BLOCK + 5, ROUNDS = 50 };

static float values[COUNT], reference[COUNT], decoded[COUNT], encoded[COUNT];

static float noise(uint64_t key)
{
    return (float)(gw_mix(key) % 2001) / 1000 - 1;
}

static void round_trip(gw_dtype dtype, const void *from)
{
    gw_delta_encode(dtype, from, reference, COUNT, encoded);
    gw_delta_decode(encoded, COUNT, decoded);
}

static void each_block_is_within_half_a_level(gw_dtype dtype)
{
    static const float sizes[] = {1, 1e-3F, 1000, 0};
    for (size_t i = 0; i < COUNT; i++) {
        gw_element_set(dtype, values, i, noise(i) * sizes[i / GW_DELTA_BLOCK]);
        reference[i] = noise(COUNT + i) * sizes[i / GW_DELTA_BLOCK];
    }
    round_trip(dtype, values);
    for (size_t i = 0; i < COUNT; i++)
        CHECK(fabsf(gw_element_get(dtype, values, i) - reference[i] - decoded[i]) <=
              1.01F * sizes[i / GW_DELTA_BLOCK] / 127);
}

static void a_bad_number_marks_only_its_block(float bad)
{
    for (size_t i = 0; i < COUNT; i++)
        values[i] = reference[i] = 1;
    values[GW_DELTA_BLOCK + 7] = bad;
    round_trip(GW_F32, values);
    for (size_t block = 0; block < gw_delta_blocks(COUNT); block++)
        CHECK(!isfinite(encoded[block]) == (block == 1));
}

/* Each round's change is a fifth of a level, so with no feedback it would never arrive. */
static void small_changes_add_up(void)
{
    float model[COUNT] = {0};
    memset(reference, 0, sizeof reference);
    for (int round = 0; round < ROUNDS; round++) {
        gw_delta_rebase(GW_F32, model, reference, COUNT);
        for (size_t i = 0; i < COUNT; i++)
            values[i] = model[i] + (i % GW_DELTA_BLOCK ? 0.2F : 127);
        round_trip(GW_F32, values);
        gw_delta_leave_residual(GW_F32, values, reference, COUNT);
        for (size_t i = 0; i < COUNT; i++)
            model[i] += decoded[i];
    }
    for (size_t i = 0; i < COUNT; i++)
        CHECK(fabsf(model[i] - ROUNDS * (i % GW_DELTA_BLOCK ? 0.2F : 127)) <= 0.51F);
}

int main(void)
{
    for (gw_dtype dtype = GW_F32; dtype <= GW_BF16; dtype++)
        each_block_is_within_half_a_level(dtype);
    a_bad_number_marks_only_its_block(NAN);
    a_bad_number_marks_only_its_block(-INFINITY);
    small_changes_add_up();
    return 0;
}
