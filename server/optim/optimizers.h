/*
 * The kernel of each optimizer in common/config/rules.def, written once for every instruction set.
 * body.h includes this after its helpers. A rule called NAME has three parts:
 *
 *   NAME_factors   what the inner loop needs of the settings
 *   NAME_prepare   finds those for one update: in double and rounded once, as PyTorch does
 *   NAME           takes one block of the mean gradient into `value` and into the state
 *
 * The gradient is already negated under `maximize`. State arrays are numbered as in rules.def. The
 * kernel writes each one for which gw_uses_state() holds, and the others are carried over for it.
 */
#ifndef GW_SERVER_OPTIM_OPTIMIZERS_H
#define GW_SERVER_OPTIM_OPTIMIZERS_H

/* ---- Shared parts ---- */

INLINE void add_l2_penalty(float decay, const block value, block grad)
{
    if (decay != 0)
        EACH(grad[i] += value[i] * decay);
}

/* As torch.lerp, which starts from the nearer end. */
typedef struct lerp_factors {
    bool from_end;
    float weight;
} lerp_factors;

static inline lerp_factors lerp_prepare(double weight)
{
    bool from_end = (float)weight >= 0.5f;
    return (lerp_factors){from_end, from_end ? (float)weight - 1 : (float)weight};
}

INLINE void lerp(lerp_factors f, block start, const block end)
{
    if (f.from_end)
        EACH(start[i] = end[i] + (end[i] - start[i]) * f.weight);
    else
        EACH(start[i] += (end[i] - start[i]) * f.weight);
}

/* ---- sgd ---- */

typedef struct sgd_factors {
    bool has_momentum, nesterov;
    bool first; /* the buffer starts as the gradient */
    float rate, decay, momentum;
    float gain; /* 1 - dampening */
} sgd_factors;

static inline sgd_factors sgd_prepare(const gw_update *update, const gw_hyper *hyper, double lr)
{
    return (sgd_factors){.has_momentum = gw_uses_state(update, 0),
                         .nesterov = hyper->nesterov,
                         .first = update->updates == 0,
                         .rate = (float)-lr,
                         .decay = (float)hyper->weight_decay,
                         .momentum = (float)hyper->momentum,
                         .gain = (float)(1 - hyper->dampening)};
}

INLINE void add_momentum(const gw_pass *pass, const sgd_factors *f, size_t at, block grad)
{
    block buffer;
    if (f->first) {
        EACH(buffer[i] = grad[i]);
    } else {
        get_state(pass, 0, at, buffer);
        EACH(buffer[i] = buffer[i] * f->momentum + grad[i] * f->gain);
    }
    put_state(pass, 0, at, buffer);
    if (f->nesterov)
        EACH(buffer[i] = grad[i] + buffer[i] * f->momentum);
    EACH(grad[i] = buffer[i]);
}

INLINE void sgd(const gw_pass *pass, const sgd_factors *f, size_t at, block value, block grad)
{
    add_l2_penalty(f->decay, value, grad);
    if (f->has_momentum)
        add_momentum(pass, f, at, grad);
    EACH(value[i] += grad[i] * f->rate);
}

/* ---- adam and adamw ---- */

typedef struct adam_factors {
    bool amsgrad;
    lerp_factors first;
    float rate, decay, eps, beta2;
    float gain2;      /* 1 - beta2 */
    float correction; /* sqrt(1 - beta2^step) */
    float shrink;     /* adamw's 1 - lr * weight_decay */
} adam_factors, adamw_factors;

static inline adam_factors adam_prepare(const gw_update *update, const gw_hyper *hyper, double lr)
{
    double step = (double)update->updates + 1;
    return (adam_factors){.amsgrad = gw_uses_state(update, 2),
                          .first = lerp_prepare(1 - hyper->betas[0]),
                          .rate = (float)(-lr / (1 - pow(hyper->betas[0], step))),
                          .decay = (float)hyper->weight_decay,
                          .eps = (float)hyper->eps,
                          .beta2 = (float)hyper->betas[1],
                          .gain2 = (float)(1 - hyper->betas[1]),
                          .correction = (float)sqrt(1 - pow(hyper->betas[1], step)),
                          .shrink = (float)(1 - lr * hyper->weight_decay)};
}

static inline adamw_factors adamw_prepare(const gw_update *update, const gw_hyper *hyper, double lr)
{
    return adam_prepare(update, hyper, lr);
}

INLINE void follow_moments(const gw_pass *pass, const adam_factors *f, size_t at, block value,
                           const block grad)
{
    block first, second;
    get_state(pass, 0, at, first);
    get_state(pass, 1, at, second);
    lerp(f->first, first, grad);
    EACH(second[i] = second[i] * f->beta2 + grad[i] * f->gain2 * grad[i]);
    put_state(pass, 0, at, first);
    put_state(pass, 1, at, second);
    if (f->amsgrad) {
        block peak;
        get_state(pass, 2, at, peak);
        EACH(second[i] = vec_max(peak[i], second[i]));
        put_state(pass, 2, at, second);
    }
    EACH(second[i] = vec_sqrt(second[i]) / f->correction + f->eps);
    EACH(value[i] += first[i] * f->rate / second[i]);
}

INLINE void adam(const gw_pass *pass, const adam_factors *f, size_t at, block value, block grad)
{
    add_l2_penalty(f->decay, value, grad);
    follow_moments(pass, f, at, value, grad);
}

INLINE void adamw(const gw_pass *pass, const adamw_factors *f, size_t at, block value, block grad)
{
    EACH(value[i] *= f->shrink);
    follow_moments(pass, f, at, value, grad);
}

/* ---- adagrad ---- */

typedef struct adagrad_factors {
    float rate, decay, eps;
} adagrad_factors;

static inline adagrad_factors adagrad_prepare(const gw_update *update, const gw_hyper *hyper,
                                              double lr)
{
    return (adagrad_factors){.rate = (float)(-lr / (1 + (double)update->updates * hyper->lr_decay)),
                             .decay = (float)hyper->weight_decay,
                             .eps = (float)hyper->eps};
}

INLINE void adagrad(const gw_pass *pass, const adagrad_factors *f, size_t at, block value,
                    block grad)
{
    block squares;
    add_l2_penalty(f->decay, value, grad);
    get_state(pass, 0, at, squares);
    EACH(squares[i] += grad[i] * grad[i]);
    put_state(pass, 0, at, squares);
    EACH(value[i] += grad[i] * f->rate / (vec_sqrt(squares[i]) + f->eps));
}

/* ---- rmsprop ---- */

typedef struct rmsprop_factors {
    bool has_momentum, centered;
    lerp_factors mean;
    float rate, decay, eps, momentum, alpha;
    float gain; /* 1 - alpha */
} rmsprop_factors;

static inline rmsprop_factors rmsprop_prepare(const gw_update *update, const gw_hyper *hyper,
                                              double lr)
{
    return (rmsprop_factors){.has_momentum = gw_uses_state(update, 1),
                             .centered = gw_uses_state(update, 2),
                             .mean = lerp_prepare(1 - hyper->alpha),
                             .rate = (float)-lr,
                             .decay = (float)hyper->weight_decay,
                             .eps = (float)hyper->eps,
                             .momentum = (float)hyper->momentum,
                             .alpha = (float)hyper->alpha,
                             .gain = (float)(1 - hyper->alpha)};
}

INLINE void rmsprop(const gw_pass *pass, const rmsprop_factors *f, size_t at, block value,
                    block grad)
{
    block spread, mean, buffer;
    add_l2_penalty(f->decay, value, grad);
    get_state(pass, 0, at, spread);
    EACH(spread[i] = spread[i] * f->alpha + grad[i] * f->gain * grad[i]);
    put_state(pass, 0, at, spread);
    if (f->centered) {
        get_state(pass, 2, at, mean);
        lerp(f->mean, mean, grad);
        put_state(pass, 2, at, mean);
        EACH(spread[i] -= mean[i] * mean[i]);
    }
    EACH(spread[i] = vec_sqrt(spread[i]) + f->eps);
    if (f->has_momentum) {
        get_state(pass, 1, at, buffer);
        EACH(buffer[i] = buffer[i] * f->momentum + grad[i] / spread[i]);
        put_state(pass, 1, at, buffer);
        EACH(value[i] += buffer[i] * f->rate);
    } else {
        EACH(value[i] += grad[i] * f->rate / spread[i]);
    }
}

/* ---- lion ---- */

typedef struct lion_factors {
    float rate, betas[2];
    float gains[2]; /* 1 - betas */
    float shrink;   /* 1 - lr * weight_decay */
} lion_factors;

static inline lion_factors lion_prepare(const gw_update *update, const gw_hyper *hyper, double lr)
{
    (void)update;
    return (lion_factors){.rate = (float)-lr,
                          .betas = {(float)hyper->betas[0], (float)hyper->betas[1]},
                          .gains = {(float)(1 - hyper->betas[0]), (float)(1 - hyper->betas[1])},
                          .shrink = (float)(1 - lr * hyper->weight_decay)};
}

/* As torch.sign. A NaN, whose sign bit depends on the processor, gives 0. */
INLINE vec sign_of(vec x)
{
    vec_bits size = bits_of(x) & ~TOP_BIT;
    /* Each sum carries into the top bit: the first unless x is 0, and the second for a NaN. */
    vec_bits has_sign = ((size + ~TOP_BIT) & ~(size + 0x007fffff)) >> 31;
    vec_bits sign = ((bits_of(x) & TOP_BIT) | gw_float_bits(1)) & -has_sign;
    memcpy(&x, &sign, sizeof x);
    return x;
}

INLINE void lion(const gw_pass *pass, const lion_factors *f, size_t at, block value, block grad)
{
    block mean;
    get_state(pass, 0, at, mean);
    EACH(value[i] = value[i] * f->shrink +
                    sign_of(mean[i] * f->betas[0] + grad[i] * f->gains[0]) * f->rate);
    EACH(mean[i] = mean[i] * f->betas[1] + grad[i] * f->gains[1]);
    put_state(pass, 0, at, mean);
}

#endif
