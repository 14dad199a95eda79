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
 * of pass; the remaining flags do not change within a pass, so their branches are predicted.
 */
#ifndef GW_SERVER_RULES_BODY_H
#define GW_SERVER_RULES_BODY_H

#include <math.h>

#include "server/rules/pass.h"

enum { BLOCK = LANES * UNROLL };

#define UNROLLED _Pragma("GCC unroll 4")

INLINE void put(gw_dtype dtype, void *array, size_t at, vec x)
{
    vec_store(dtype, array, at, vec_canonical(x));
}

INLINE vec get_state(const gw_pass *pass, int plane, size_t at)
{
    return vec_load(GW_F32, pass->state_in[plane], at);
}

INLINE void put_state(const gw_pass *pass, int plane, size_t at, vec x)
{
    put(GW_F32, pass->state_out[plane], at, x);
}

INLINE vec sgd(const gw_pass *pass, size_t at, vec value, vec grad)
{
    const gw_sgd_pass *rule = &pass->sgd;
    if (rule->has_momentum) {
        vec buffer = grad;
        if (!rule->first)
            buffer = get_state(pass, 0, at) * rule->momentum + grad * rule->gain;
        put_state(pass, 0, at, buffer);
        grad = rule->nesterov ? grad + buffer * rule->momentum : buffer;
    }
    return value + grad * pass->rate;
}

INLINE vec adam(const gw_pass *pass, size_t at, vec value, vec grad)
{
    const gw_adam_pass *rule = &pass->adam;
    vec first = get_state(pass, 0, at);
    vec second = get_state(pass, 1, at);
    first = (rule->from_gradient ? grad : first) + (grad - first) * rule->blend;
    second = second * rule->beta2 + grad * rule->gain2 * grad;
    put_state(pass, 0, at, first);
    put_state(pass, 1, at, second);
    if (rule->amsgrad) {
        second = vec_max(get_state(pass, 2, at), second);
        put_state(pass, 2, at, second);
    }
    vec spread = vec_sqrt(second) / rule->correction + pass->eps;
    return value * rule->shrink + first * pass->rate / spread;
}

INLINE vec adagrad(const gw_pass *pass, size_t at, vec value, vec grad)
{
    vec squares = get_state(pass, 0, at) + grad * grad;
    put_state(pass, 0, at, squares);
    return value + grad * pass->rate / (vec_sqrt(squares) + pass->eps);
}

INLINE void optimize(gw_pass_kind kind, gw_dtype dtype, const gw_pass *pass, size_t at, vec grad)
{
    vec value = vec_load(GW_F32, pass->master_in, at);
    if (pass->decay != 0)
        grad += value * pass->decay;
    if (kind == GW_PASS_SGD)
        value = sgd(pass, at, value, grad);
    else if (kind == GW_PASS_ADAM)
        value = adam(pass, at, value, grad);
    else
        value = adagrad(pass, at, value, grad);
    put(GW_F32, pass->master_out, at, value);
    if (dtype != GW_F32)
        put(dtype, pass->values, at, value);
}

INLINE void use_sum(gw_pass_kind kind, gw_dtype dtype, const gw_pass *pass, size_t at, vec total)
{
    if (kind == GW_PASS_SUM) {
        put(GW_F32, pass->master_out, at, total);
        return;
    }
    vec mean = pass->divide ? total / pass->scale : total * pass->scale;
    if (kind == GW_PASS_AVERAGE)
        put(dtype, pass->values, at, mean);
    else
        optimize(kind, dtype, pass, at, mean);
}

INLINE void sum_block(gw_dtype dtype, const gw_sum *sum, size_t at, vec total[UNROLL])
{
    size_t next = 0;
    if (sum->partial) {
        UNROLLED
        for (size_t i = 0; i < UNROLL; i++)
            total[i] = vec_load(GW_F32, sum->partial, at + i * LANES);
    } else {
        gw_term term = sum->terms[next++];
        UNROLLED
        for (size_t i = 0; i < UNROLL; i++)
            total[i] = vec_load(dtype, term.data, at + i * LANES) * term.weight;
    }
    for (; next < sum->term_count; next++) {
        gw_term term = sum->terms[next];
        UNROLLED
        for (size_t i = 0; i < UNROLL; i++)
            total[i] += vec_load(dtype, term.data, at + i * LANES) * term.weight;
    }
}

/* `sum` and `pass` are copies, so that the compiler knows that no store changes them. */
INLINE size_t run_loop(gw_pass_kind kind, gw_dtype dtype, gw_sum sum, gw_pass pass, size_t at)
{
    for (; at + BLOCK <= sum.count; at += BLOCK) {
        vec total[UNROLL];
        sum_block(dtype, &sum, at, total);
        UNROLLED
        for (size_t i = 0; i < UNROLL; i++)
            use_sum(kind, dtype, &pass, at + i * LANES, total[i]);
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
 * The bytes in the leading blocks that are all finite. `exponents` marks the exponents in a word.
 * Adding one to an exponent carries out of it only if it is all ones.
 */
static size_t finite_bytes(const char *data, size_t size, uint32_t exponents)
{
    uint32_t ones = exponents & ~(exponents << 1);
    uint32_t carries = exponents + ones;
    size_t at = 0;
    for (; at + BLOCK * sizeof(float) <= size; at += BLOCK * sizeof(float)) {
        vec_bits seen = {0};
        UNROLLED
        for (size_t i = 0; i < UNROLL; i++) {
            vec_bits words;
            memcpy(&words, data + at + i * sizeof words, sizeof words);
            seen |= (words & exponents) + ones;
        }
        if (vec_any(seen & carries))
            break;
    }
    return at;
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
        label, accumulate, update, find_nonfinite, widen, narrow                                   \
    }

#endif
