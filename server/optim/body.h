/*
 * The kernels, written once; optimizers.h has the part that differs by rule. Each instruction set's
 * file includes this after its vector layer:
 *
 *   vec, vec_bits        LANES floats or 32-bit words, with C's operators
 *   vec_load, vec_store  move a vec from or to an array of any element type
 *   vec_sqrt, vec_any
 *   vec_max              NaN if either is
 *   vec_canonical        sets every bit of a NaN
 *
 * The bits agree everywhere because each operation is a correctly rounded IEEE one, none is
 * contracted (-ffp-contract=off), and processors differ only in which NaN they return, which
 * vec_canonical hides.
 *
 * A loop takes a block of UNROLL vectors at a time. It is compiled for each element type and kind
 * of pass; the remaining flags are tested once per block and do not change within a pass.
 */
#ifndef GW_SERVER_OPTIM_BODY_H
#define GW_SERVER_OPTIM_BODY_H

#include <math.h>

#include "common/math/vec_convert.h"
#include "server/optim/pass.h"

enum { BLOCK = LANES * UNROLL, CACHE_LINE = 64, PREFETCH_ELEMENTS = 384 };

/* Runs a statement for each vector `i` of a block, unrolled so that blocks stay in registers. */
#define EACH(statement) _Pragma("GCC unroll 4") for (size_t i = 0; i < UNROLL; i++) statement

typedef vec block[UNROLL];

/* Loads a block, and prefetches what a later block will load. */
INLINE void get(gw_dtype dtype, const void *array, size_t at, block x)
{
    size_t width = gw_dtype_size(dtype);
    /* NOLINTNEXTLINE(clang-analyzer-deadcode.DeadStores): the scalar kernels do not prefetch */
    uintptr_t ahead = (uintptr_t)array + (at + PREFETCH_ELEMENTS) * width; /* may be past the end */
    for (size_t line = 0; LANES > 1 && line < BLOCK * width; line += CACHE_LINE)
        __builtin_prefetch((const void *)(ahead + line));
    EACH(x[i] = vec_load(dtype, array, at + i * LANES));
}

/* Whether the block has a NaN or infinity that `given`, if any, does not have in the same place. */
INLINE bool has_overflowed(gw_dtype dtype, const void *given, size_t at, const block x)
{
    vec_bits changed = {0};
    EACH(changed |=
         -(exceeds(dtype, x[i]) >> 31) &
         (given ? bits_of(x[i]) ^ bits_of(vec_load(dtype, given, at + i * LANES)) : bits_of(x[i])));
    return vec_any(changed);
}

/* True at least for every block with a NaN or infinity. In fp32 their sum is the cheapest test. */
INLINE bool is_suspect(gw_dtype dtype, const block x)
{
    vec sum = x[0];
    vec_bits seen = {0};
    EACH(seen |= exceeds(dtype, x[i]));
    EACH(sum = i ? sum + x[i] : sum);
    return vec_any((dtype == GW_F32 ? exceeds(GW_F32, sum) : seen) & TOP_BIT);
}

/*
 * Stores a block of a plane, and notes an overflow. A block that is all finite costs a single test,
 * since it has no NaN to make canonical.
 */
INLINE void put(const gw_pass *pass, gw_plane plane, gw_dtype dtype, void *array, size_t at,
                block x)
{
    if (__builtin_expect(is_suspect(dtype, x), false)) {
        EACH(x[i] = vec_canonical(x[i]));
        *pass->overflowed |= (uint32_t)has_overflowed(dtype, pass->given[plane], at, x) << plane;
    }
    EACH(vec_store(dtype, array, at + i * LANES, x[i]));
}

INLINE void get_state(const gw_pass *pass, int index, size_t at, block x)
{
    get(GW_F32, pass->state_in[index], at, x);
}

INLINE void put_state(const gw_pass *pass, int index, size_t at, block x)
{
    put(pass, GW_PLANE_STATE0 + index, GW_F32, pass->state_out[index], at, x);
}

#include "server/optim/optimizers.h"

/* Only the member of the pass's rule is set. */
typedef struct gw_factors {
#define GW_RULE(id, name, ...) name##_factors name;
#include "common/config/rules.def"
} gw_factors;

static void prepare_factors(const gw_update *update, gw_factors *factors)
{
    const gw_hyper *hyper = &update->options->hyper;
#define GW_RULE(id, name, ...)                                                                     \
    if (update->options->rule == GW_RULE_##id)                                                     \
        factors->name = name##_prepare(update, hyper, gw_schedule_rate(hyper, update->step));
#include "common/config/rules.def"
}

INLINE void optimize(uint32_t rule, gw_dtype dtype, const gw_pass *pass, const gw_factors *factors,
                     size_t at, block grad)
{
    block value;
    get(GW_F32, pass->master_in, at, value);
#define GW_RULE(id, name, ...)                                                                     \
    if (rule == GW_RULE_##id)                                                                      \
        name(pass, &factors->name, at, value, grad);
#include "common/config/rules.def"
    if (dtype != GW_F32)
        put(pass, GW_PLANE_MASTER, GW_F32, pass->master_out, at, value);
    put(pass, GW_PLANE_VALUES, dtype, pass->values, at, value);
}

INLINE void use_sum(uint32_t kind, gw_dtype dtype, const gw_pass *pass, const gw_factors *factors,
                    size_t at, block total)
{
    if (kind == GW_PASS_SUM) {
        EACH(vec_store(GW_F32, pass->master_out, at + i * LANES, vec_canonical(total[i])));
        return;
    }
    if (pass->divide)
        EACH(total[i] /= pass->scale);
    else
        EACH(total[i] *= pass->scale);
    if (kind == GW_RULE_AVERAGE)
        put(pass, GW_PLANE_VALUES, dtype, pass->values, at, total);
    else
        optimize(kind, dtype, pass, factors, at, total);
}

INLINE void sum_block(gw_dtype dtype, const gw_sum *sum, size_t at, block total)
{
    size_t next = 0;
    if (sum->partial) {
        get(GW_F32, sum->partial, at, total);
    } else {
        get(dtype, sum->summands[next++].data, at, total);
        EACH(total[i] *= sum->summands[0].weight);
    }
    for (; next < sum->summand_count; next++) {
        block summand;
        get(dtype, sum->summands[next].data, at, summand);
        EACH(total[i] += summand[i] * sum->summands[next].weight);
    }
}

/* The structs are copies, so that the compiler knows that no store changes them. */
INLINE size_t run_loop(uint32_t kind, gw_dtype dtype, gw_sum sum, gw_pass pass, gw_factors factors,
                       size_t at)
{
    for (; at + BLOCK <= sum.count; at += BLOCK) {
        block total;
        sum_block(dtype, &sum, at, total);
        use_sum(kind, dtype, &pass, &factors, at, total);
    }
    return at;
}

/* Runs one kind of pass on the whole blocks from `at` on, and returns where they end. */
typedef size_t loop(const gw_sum *sum, const gw_pass *pass, const gw_factors *factors, size_t at);

#define LOOP(name, kind)                                                                           \
    static size_t name(const gw_sum *sum, const gw_pass *pass, const gw_factors *factors,          \
                       size_t at)                                                                  \
    {                                                                                              \
        if (sum->dtype == GW_F32)                                                                  \
            return run_loop(kind, GW_F32, *sum, *pass, *factors, at);                              \
        if (sum->dtype == GW_F16)                                                                  \
            return run_loop(kind, GW_F16, *sum, *pass, *factors, at);                              \
        return run_loop(kind, GW_BF16, *sum, *pass, *factors, at);                                 \
    }

LOOP(sum_loop, GW_PASS_SUM)
LOOP(average_loop, GW_RULE_AVERAGE)
#define GW_RULE(id, name, ...) LOOP(name##_loop, GW_RULE_##id)
#include "common/config/rules.def"

static loop *const loops[] = {
    [GW_PASS_SUM] = sum_loop,
    [GW_RULE_AVERAGE] = average_loop,
#define GW_RULE(id, name, ...) [GW_RULE_##id] = name##_loop,
#include "common/config/rules.def"
};

static void run(const gw_sum *sum, const gw_pass *pass, const gw_factors *factors)
{
    size_t done = loops[pass->kind](sum, pass, factors, 0);
    if (done < sum->count)
        gw_pass_finish(sum, pass, factors, done);
}

static void accumulate(const gw_sum *sum, float *out)
{
    static const gw_factors none;
    run(sum, &(gw_pass){.kind = GW_PASS_SUM, .master_out = out}, &none);
}

static uint32_t update(const gw_sum *sum, const gw_update *step)
{
    uint32_t overflowed = 0;
    gw_factors factors = {0};
    gw_pass pass = gw_pass_prepare(sum, step, &overflowed);
    prepare_factors(step, &factors);
    run(sum, &pass, &factors);
    return overflowed;
}

/* The number of running sums fixes the order of the additions, whatever the vectors' width. */
static double squares(const float *data, size_t count)
{
    enum { SUMS = 16 };
    double sums[SUMS] = {0}, total = 0;
    size_t at = 0;
    for (; at + SUMS <= count; at += SUMS)
        _Pragma("GCC unroll 16") for (size_t i = 0; i < SUMS; i++) sums[i] +=
            (double)data[at + i] * data[at + i];
    for (; at < count; at++)
        total += (double)data[at] * data[at];
    for (size_t i = 0; i < SUMS; i++)
        total += sums[i];
    return total;
}

#define KERNELS(label)                                                                             \
    {                                                                                              \
        label, accumulate, update, squares, vec_widen, vec_narrow                                  \
    }

#endif
