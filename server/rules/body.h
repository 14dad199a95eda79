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

INLINE void put(gw_dtype dtype, void *array, size_t at, const block x)
{
    EACH(vec_store(dtype, array, at + i * LANES, vec_canonical(x[i])));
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
    put(GW_F32, pass->state_out[0], at, buffer);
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
    put(GW_F32, pass->state_out[0], at, first);
    put(GW_F32, pass->state_out[1], at, second);
    if (rule->amsgrad) {
        block peak;
        get(GW_F32, pass->state_in[2], at, peak);
        EACH(second[i] = vec_max(peak[i], second[i]));
        put(GW_F32, pass->state_out[2], at, second);
    }
    EACH(second[i] = vec_sqrt(second[i]) / rule->correction + pass->eps);
    EACH(value[i] = value[i] * rule->shrink + first[i] * pass->rate / second[i]);
}

INLINE void adagrad(const gw_pass *pass, size_t at, block value, block grad)
{
    block squares;
    get(GW_F32, pass->state_in[0], at, squares);
    EACH(squares[i] += grad[i] * grad[i]);
    put(GW_F32, pass->state_out[0], at, squares);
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
    put(GW_F32, pass->master_out, at, value);
    if (dtype != GW_F32)
        put(dtype, pass->values, at, value);
}

INLINE void use_sum(gw_pass_kind kind, gw_dtype dtype, const gw_pass *pass, size_t at, block total)
{
    if (kind == GW_PASS_SUM) {
        put(GW_F32, pass->master_out, at, total);
        return;
    }
    if (pass->divide)
        EACH(total[i] /= pass->scale);
    else
        EACH(total[i] *= pass->scale);
    if (kind == GW_PASS_AVERAGE)
        put(dtype, pass->values, at, total);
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

static void update(const gw_sum *sum, const gw_update *step)
{
    gw_pass pass = gw_pass_prepare(sum, step);
    run(sum, &pass);
}

/*
 * How many leading bytes are known to be finite: nearly all, or none. `exponents` marks the
 * exponents in a word. Adding one to an exponent carries out of it only if it is all ones. A core
 * fetches several runs of memory faster than one, and a lent gradient is not in the cache yet.
 */
static size_t finite_bytes(const char *data, size_t size, uint32_t exponents)
{
    enum { RUNS = 4 };
    uint32_t ones = exponents & ~(exponents << 1);
    size_t run = size / RUNS / sizeof(vec_bits) * sizeof(vec_bits);
    vec_bits seen = {0};
    for (size_t at = 0; at < run; at += sizeof seen) {
        _Pragma("GCC unroll 4") for (size_t i = 0; i < RUNS; i++)
        {
            vec_bits words;
            memcpy(&words, data + i * run + at, sizeof words);
            seen |= (words & exponents) + ones;
        }
    }
    return vec_any(seen & (exponents + ones)) ? 0 : RUNS * run;
}

static size_t find_nonfinite(gw_dtype dtype, const void *data, size_t count)
{
    static const uint32_t exponents[GW_DTYPE_COUNT] = {
        [GW_F32] = 0x7f800000, [GW_F16] = 0x7c007c00, [GW_BF16] = 0x7f807f80};
    size_t width = gw_dtype_size(dtype);
    size_t at = finite_bytes(data, count * width, exponents[dtype]) / width;
    while (at < count && isfinite(gw_element_get(dtype, data, at)))
        at++;
    return at;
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

INLINE void convert(gw_dtype from_type, const void *from, gw_dtype to_type, void *to, size_t count)
{
    size_t at = 0;
    for (; at + LANES <= count; at += LANES)
        vec_store(to_type, to, at, vec_load(from_type, from, at));
    for (; at < count; at++)
        gw_element_set(to_type, to, at, gw_element_get(from_type, from, at));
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

static void narrow(gw_dtype dtype, const float *from, void *to, size_t count)
{
    if (dtype == GW_F32)
        convert(GW_F32, from, GW_F32, to, count);
    else if (dtype == GW_F16)
        convert(GW_F32, from, GW_F16, to, count);
    else
        convert(GW_F32, from, GW_BF16, to, count);
}

#define KERNELS(label)                                                                             \
    {                                                                                              \
        label, accumulate, update, find_nonfinite, squares, widen, narrow                          \
    }

#endif
