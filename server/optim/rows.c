#include "server/optim/rows.h"

#include <math.h>

#include "server/optim/kernels.h"

/* ---- Initial values ---- */

/* For 0 < x <= 1. The C library's logarithm differs in its last bit from one host to the next. */
static inline float logarithm(float x)
{
    int32_t bits;
    float mantissa;
    memcpy(&bits, &x, sizeof bits);
    int32_t exponent = (bits - 0x3f3504f3) >> 23; /* leaves sqrt(1/2) <= mantissa < sqrt(2) */
    bits -= exponent * (1 << 23);
    memcpy(&mantissa, &bits, sizeof mantissa);
    float s = (mantissa - 1) / (mantissa + 1), t = s * s;
    float series = 1 + t * (1.0f / 3 + t * (1.0f / 5 + t * (1.0f / 7 + t * (1.0f / 9))));
    return 2 * s * series + (float)exponent * (float)M_LN2;
}

/* The polynomials are those of M. Giles, "Approximating the erfinv function", 2010. */
static inline float inverse_erf(float x)
{
    static const float middle[] = {2.81022636e-08f,  3.43273939e-07f, -3.5233877e-06f,
                                   -4.39150654e-06f, 0.00021858087f,  -0.00125372503f,
                                   -0.00417768164f,  0.246640727f,    1.50140941f};
    static const float tail[] = {-0.000200214257f, 0.000100950558f, 0.00134934322f,
                                 -0.00367342844f,  0.00573950773f,  -0.0076224613f,
                                 0.00943887047f,   1.00167406f,     2.83297682f};
    float w = fabsf(logarithm((1 - x) * (1 + x)));
    float near = w - 2.5f, far = sqrtf(w) - 3, p = 0, q = 0;
    for (size_t i = 0; i < GW_LENGTH(middle); i++) {
        p = p * near + middle[i];
        q = q * far + tail[i];
    }
    return (w < 5 ? p : q) * x;
}

/* Strictly between -1 and 1. */
static float uniform(uint32_t bits)
{
    return ((float)(bits >> 9) + 0.5f) * 0x1p-22f - 1;
}

void gw_row_seed(const gw_sparse_options *options, uint64_t id, uint32_t width, float *values)
{
    float scale = (float)options->init_scale;
    if (options->init == GW_INIT_ZEROS) {
        memset(values, 0, width * sizeof *values);
        return;
    }
    uint64_t key = gw_mix(id ^ gw_mix(options->seed));
    for (uint32_t i = 0; i < width; i += 2) {
        uint64_t bits = gw_mix(key + i);
        values[i] = uniform((uint32_t)bits);
        if (i + 1 < width)
            values[i + 1] = uniform((uint32_t)(bits >> 32));
    }
    if (options->init == GW_INIT_NORMAL)
        for (uint32_t i = 0; i < width; i++)
            values[i] = (float)M_SQRT2 * inverse_erf(values[i]);
    for (uint32_t i = 0; i < width; i++)
        values[i] *= scale;
}

/* ---- Optimizers ---- */

/*
 * Returns a word whose top bit is set if x is a NaN or infinity. That vectorizes better than a
 * comparison.
 */
static inline uint32_t excess(float x)
{
    return (gw_float_bits(x) & 0x7f800000) + 0x00800000;
}

static bool sgd(const gw_row_optimizer *optimizer, const float *restrict grad, float *restrict row)
{
    float rate = optimizer->rate;
    uint32_t seen = 0;
    for (uint32_t i = 0, width = optimizer->width; i < width; i++) {
        row[i] += rate * grad[i];
        seen |= excess(row[i]);
    }
    return !(seen >> 31);
}

static bool adagrad(const gw_row_optimizer *optimizer, const float *restrict grad,
                    float *restrict row)
{
    float rate = optimizer->rate, eps = optimizer->eps, *sums = row + optimizer->width;
    uint32_t seen = 0;
    for (uint32_t i = 0, width = optimizer->width; i < width; i++) {
        sums[i] += grad[i] * grad[i];
        row[i] += rate * (grad[i] / (sqrtf(sums[i]) + eps));
        seen |= excess(sums[i]) | excess(row[i]);
    }
    return !(seen >> 31);
}

static bool rowwise_adagrad(const gw_row_optimizer *optimizer, const float *restrict grad,
                            float *restrict row)
{
    uint32_t width = optimizer->width, i = 0;
    gw_quad lanes = {0};
    for (; i + 4 <= width; i += 4)
        lanes += *(const gw_quad *)(grad + i) * *(const gw_quad *)(grad + i);
    float squares = (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
    for (; i < width; i++)
        squares += grad[i] * grad[i];
    row[width] += squares / (float)width;
    /* In this order no factor overflows, however small eps is. */
    float inverse = 1 / (sqrtf(row[width]) + optimizer->eps), rate = optimizer->rate;
    uint32_t seen = excess(row[width]);
    for (i = 0; i < width; i++) {
        row[i] += rate * (grad[i] * inverse);
        seen |= excess(row[i]);
    }
    return !(seen >> 31);
}

/* As torch.optim.SparseAdam, which adds eps before the bias correction. */
static bool adam(const gw_row_optimizer *optimizer, const float *restrict grad, float *restrict row)
{
    float rate = optimizer->rate, eps = optimizer->eps, gain1 = optimizer->gains[0],
          gain2 = optimizer->gains[1];
    float *means = row + optimizer->width, *squares = means + optimizer->width;
    uint32_t seen = 0;
    for (uint32_t i = 0, width = optimizer->width; i < width; i++) {
        means[i] += (grad[i] - means[i]) * gain1;
        squares[i] += (grad[i] * grad[i] - squares[i]) * gain2;
        row[i] += rate * (means[i] / (sqrtf(squares[i]) + eps));
        seen |= excess(squares[i]) | excess(row[i]); /* a mean that overflows shows in the row */
    }
    return !(seen >> 31);
}

/* Each of these fills in a rule's own part, and returns its rate for the schedule's `lr`. */
typedef double prepare(gw_row_optimizer *optimizer, const gw_options *options, double lr,
                       uint64_t updates);

static double sgd_prepare(gw_row_optimizer *optimizer, const gw_options *options, double lr,
                          uint64_t updates)
{
    (void)options;
    (void)updates;
    optimizer->update = sgd;
    return lr;
}

static double adagrad_prepare(gw_row_optimizer *optimizer, const gw_options *options, double lr,
                              uint64_t updates)
{
    optimizer->update = options->rowwise ? rowwise_adagrad : adagrad;
    return lr / (1 + (double)updates * options->hyper.lr_decay);
}

static double adam_prepare(gw_row_optimizer *optimizer, const gw_options *options, double lr,
                           uint64_t updates)
{
    const double *betas = options->hyper.betas, count = (double)updates + 1;
    optimizer->update = adam;
    optimizer->gains[0] = (float)(1 - betas[0]);
    optimizer->gains[1] = (float)(1 - betas[1]);
    return lr * (sqrt(1 - pow(betas[1], count)) / (1 - pow(betas[0], count)));
}

#define WITH_TABLES(name) name##_prepare
#define DENSE_ONLY(name) NULL

static prepare *const preparations[GW_RULE_COUNT] = {
#define GW_RULE(id, name, kinds, ...) kinds(name),
#include "common/config/rules.def"
};

/*
 * Negating the gradient negates every optimizer's step, so `maximize` only changes the sign of the
 * rate.
 */
gw_row_optimizer gw_row_optimizer_for(const gw_options *options, uint32_t width, uint64_t step,
                                      uint64_t updates)
{
    const gw_hyper *hyper = &options->hyper;
    gw_row_optimizer optimizer = {.width = width, .eps = (float)hyper->eps};
    double rate =
        preparations[options->rule](&optimizer, options, gw_schedule_rate(hyper, step), updates);
    optimizer.rate = (float)(hyper->maximize ? rate : -rate);
    return optimizer;
}

/* ---- Means ---- */

void gw_row_accumulate(float *restrict sum, const float *restrict from, float weight,
                       uint32_t width)
{
    for (uint32_t i = 0; i < width; i++)
        sum[i] += weight * from[i];
}

void gw_rows_divide(float *sums, float weight, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] /= weight;
}
