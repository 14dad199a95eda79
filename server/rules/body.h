/*
 * The kernels, written once. Each instruction set's file includes this after its vector layer:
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
#ifndef GW_SERVER_RULES_BODY_H
#define GW_SERVER_RULES_BODY_H

#include <math.h>

#include "common/finite.h"
#include "server/rules/pass.h"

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

INLINE vec_bits bits_of(vec x)
{
    vec_bits bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

#define TOP_BIT UINT32_C(0x80000000)

/* Sets the top bit of each lane that is a NaN or infinity once it is rounded to `dtype`. */
INLINE vec_bits exceeds(gw_dtype dtype, vec x)
{
    return (bits_of(x) & ~TOP_BIT) + (TOP_BIT - gw_overflow_bits(dtype));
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

/* Stores a block of a plane. One that is all finite costs a single test, and has no NaN to hide. */
INLINE void put(const gw_pass *pass, gw_plane plane, gw_dtype dtype, void *array, size_t at,
                block x)
{
    if (__builtin_expect(is_suspect(dtype, x), false)) {
        EACH(x[i] = vec_canonical(x[i]));
        *pass->overflowed |= (uint32_t)has_overflowed(dtype, pass->given[plane], at, x) << plane;
    }
    EACH(vec_store(dtype, array, at + i * LANES, x[i]));
}

INLINE void put_state(const gw_pass *pass, int index, size_t at, block x)
{
    put(pass, GW_PLANE_STATE0 + index, GW_F32, pass->state_out[index], at, x);
}

INLINE void add_momentum(const gw_pass *pass, size_t at, block grad)
{
    const gw_sgd_pass *rule = &pass->sgd;
    block buffer;
    if (rule->first) {
        EACH(buffer[i] = grad[i]);
    } else {
        get(GW_F32, pass->state_in[0], at, buffer);
        EACH(buffer[i] = buffer[i] * rule->momentum + grad[i] * rule->gain);
    }
    put_state(pass, 0, at, buffer);
    if (rule->nesterov)
        EACH(buffer[i] = grad[i] + buffer[i] * rule->momentum);
    EACH(grad[i] = buffer[i]);
}

INLINE void sgd(const gw_pass *pass, size_t at, block value, block grad)
{
    if (pass->sgd.has_momentum)
        add_momentum(pass, at, grad);
    EACH(value[i] += grad[i] * pass->rate);
}

INLINE void adam(const gw_pass *pass, size_t at, block value, block grad)
{
    const gw_adam_pass *rule = &pass->adam;
    block first, second;
    get(GW_F32, pass->state_in[0], at, first);
    get(GW_F32, pass->state_in[1], at, second);
    if (rule->from_gradient)
        EACH(first[i] = grad[i] + (grad[i] - first[i]) * rule->blend);
    else
        EACH(first[i] += (grad[i] - first[i]) * rule->blend);
    EACH(second[i] = second[i] * rule->beta2 + grad[i] * rule->gain2 * grad[i]);
    put_state(pass, 0, at, first);
    put_state(pass, 1, at, second);
    if (rule->amsgrad) {
        block peak;
        get(GW_F32, pass->state_in[2], at, peak);
        EACH(second[i] = vec_max(peak[i], second[i]));
        put_state(pass, 2, at, second);
    }
    EACH(second[i] = vec_sqrt(second[i]) / rule->correction + pass->eps);
    EACH(value[i] = value[i] * rule->shrink + first[i] * pass->rate / second[i]);
}

INLINE void adagrad(const gw_pass *pass, size_t at, block value, block grad)
{
    block squares;
    get(GW_F32, pass->state_in[0], at, squares);
    EACH(squares[i] += grad[i] * grad[i]);
    put_state(pass, 0, at, squares);
    EACH(value[i] += grad[i] * pass->rate / (vec_sqrt(squares[i]) + pass->eps));
}

INLINE void optimize(gw_pass_kind kind, gw_dtype dtype, const gw_pass *pass, size_t at, block grad)
{
    block value;
    get(GW_F32, pass->master_in, at, value);
    if (pass->decay != 0)
        EACH(grad[i] += value[i] * pass->decay);
    if (kind == GW_PASS_SGD)
        sgd(pass, at, value, grad);
    else if (kind == GW_PASS_ADAM)
        adam(pass, at, value, grad);
    else
        adagrad(pass, at, value, grad);
    if (dtype != GW_F32)
        put(pass, GW_PLANE_MASTER, GW_F32, pass->master_out, at, value);
    put(pass, GW_PLANE_VALUES, dtype, pass->values, at, value);
}

INLINE void use_sum(gw_pass_kind kind, gw_dtype dtype, const gw_pass *pass, size_t at, block total)
{
    if (kind == GW_PASS_SUM) {
        EACH(vec_store(GW_F32, pass->master_out, at + i * LANES, vec_canonical(total[i])));
        return;
    }
    if (pass->divide)
        EACH(total[i] /= pass->scale);
    else
        EACH(total[i] *= pass->scale);
    if (kind == GW_PASS_AVERAGE)
        put(pass, GW_PLANE_VALUES, dtype, pass->values, at, total);
    else
        optimize(kind, dtype, pass, at, total);
}

INLINE void sum_block(gw_dtype dtype, const gw_sum *sum, size_t at, block total)
{
    size_t next = 0;
    if (sum->partial) {
        get(GW_F32, sum->partial, at, total);
    } else {
        get(dtype, sum->terms[next++].data, at, total);
        EACH(total[i] *= sum->terms[0].weight);
    }
    for (; next < sum->term_count; next++) {
        block term;
        get(dtype, sum->terms[next].data, at, term);
        EACH(total[i] += term[i] * sum->terms[next].weight);
    }
}

/* `sum` and `pass` are copies, so that the compiler knows that no store changes them. */
INLINE size_t run_loop(gw_pass_kind kind, gw_dtype dtype, gw_sum sum, gw_pass pass, size_t at)
{
    for (; at + BLOCK <= sum.count; at += BLOCK) {
        block total;
        sum_block(dtype, &sum, at, total);
        use_sum(kind, dtype, &pass, at, total);
    }
    return at;
}

INLINE size_t run_typed(gw_dtype dtype, const gw_sum *sum, const gw_pass *pass, size_t at)
{
    switch (pass->kind) {
    case GW_PASS_SUM:
        return run_loop(GW_PASS_SUM, dtype, *sum, *pass, at);
    case GW_PASS_AVERAGE:
        return run_loop(GW_PASS_AVERAGE, dtype, *sum, *pass, at);
    case GW_PASS_SGD:
        return run_loop(GW_PASS_SGD, dtype, *sum, *pass, at);
    case GW_PASS_ADAM:
        return run_loop(GW_PASS_ADAM, dtype, *sum, *pass, at);
    default:
        return run_loop(GW_PASS_ADAGRAD, dtype, *sum, *pass, at);
    }
}

/* Runs the whole blocks from `at` on, and returns where they end. */
static size_t run_blocks(const gw_sum *sum, const gw_pass *pass, size_t at)
{
    if (sum->dtype == GW_F32)
        return run_typed(GW_F32, sum, pass, at);
    if (sum->dtype == GW_F16)
        return run_typed(GW_F16, sum, pass, at);
    return run_typed(GW_BF16, sum, pass, at);
}

static void run(const gw_sum *sum, const gw_pass *pass)
{
    size_t done = run_blocks(sum, pass, 0);
    if (done < sum->count)
        gw_pass_finish(sum, pass, done);
}

static void accumulate(const gw_sum *sum, float *out)
{
    run(sum, &(gw_pass){.kind = GW_PASS_SUM, .master_out = out});
}

static uint32_t update(const gw_sum *sum, const gw_update *step)
{
    uint32_t overflowed = 0;
    gw_pass pass = gw_pass_prepare(sum, step, &overflowed);
    run(sum, &pass);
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

/* Returns whether a finite number became infinite. */
INLINE bool convert(gw_dtype from_type, const void *from, gw_dtype to_type, void *to, size_t count)
{
    size_t at = 0;
    vec_bits seen = {0};
    for (; at + LANES <= count; at += LANES) {
        vec x = vec_load(from_type, from, at);
        seen |= exceeds(to_type, x) & ~exceeds(GW_F32, x);
        vec_store(to_type, to, at, x);
    }
    bool overflowed = vec_any(seen & TOP_BIT);
    for (; at < count; at++) {
        float x = gw_element_get(from_type, from, at);
        gw_element_set(to_type, to, at, x);
        overflowed |= isfinite(x) && !isfinite(gw_element_get(to_type, to, at));
    }
    return overflowed;
}

static void widen(gw_dtype dtype, const void *from, float *to, size_t count)
{
    if (dtype == GW_F32)
        convert(GW_F32, from, GW_F32, to, count);
    else if (dtype == GW_F16)
        convert(GW_F16, from, GW_F32, to, count);
    else
        convert(GW_BF16, from, GW_F32, to, count);
}

static bool narrow(gw_dtype dtype, const float *from, void *to, size_t count)
{
    if (dtype == GW_F32)
        return convert(GW_F32, from, GW_F32, to, count);
    if (dtype == GW_F16)
        return convert(GW_F32, from, GW_F16, to, count);
    return convert(GW_F32, from, GW_BF16, to, count);
}

#define KERNELS(label)                                                                             \
    {                                                                                              \
        label, accumulate, update, squares, widen, narrow                                          \
    }

#endif
