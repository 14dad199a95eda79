/* One pass over a chunk, reduced to what the inner loop needs: pointers, flags and fp32 factors. */
#ifndef GW_SERVER_RULES_PASS_H
#define GW_SERVER_RULES_PASS_H

#include "server/rules/rules.h"

typedef enum {
    GW_PASS_SUM,
    GW_PASS_AVERAGE,
    GW_PASS_SGD,
    GW_PASS_ADAM,
    GW_PASS_ADAGRAD
} gw_pass_kind;

typedef struct gw_sgd_pass {
    bool has_momentum;
    bool first; /* the buffer starts as the gradient */
    bool nesterov;
    float momentum;
    float gain; /* 1 - dampening */
} gw_sgd_pass;

typedef struct gw_adam_pass {
    bool amsgrad;
    bool from_gradient; /* which end the first moment is interpolated from */
    float blend;        /* 1 - beta1, or -beta1 from the gradient's end */
    float beta2;
    float gain2;      /* 1 - beta2 */
    float correction; /* sqrt(1 - beta2^step) */
    float shrink;     /* AdamW's 1 - lr * weight_decay, otherwise 1 */
} gw_adam_pass;

typedef struct gw_pass {
    gw_pass_kind kind;
    bool divide; /* by `scale`; otherwise multiply by it, which gives the same bits sooner */
    float scale; /* negative under `maximize` */
    float decay; /* the weight decay that joins the gradient */
    float rate;  /* the step size, negated */
    float eps;
    gw_sgd_pass sgd;
    gw_adam_pass adam;

    const float *master_in;
    float *master_out; /* GW_PASS_SUM stores here */
    void *values;
    const float *state_in[GW_STATE_PLANES];
    float *state_out[GW_STATE_PLANES];

    /* Each plane as it was, if its infinities were given and may stay; otherwise NULL. */
    const void *given[GW_PLANE_COUNT];
    uint32_t *overflowed; /* gets the bits that an update returns */
} gw_pass;

/* Works out the pass of an update, and carries over any state that the pass will not write. */
gw_pass gw_pass_prepare(const gw_sum *sum, const gw_update *update, uint32_t *overflowed);

/* Runs a pass on the elements from `from` on, one at a time. Vector kernels end with it. */
void gw_pass_finish(const gw_sum *sum, const gw_pass *pass, size_t from);

extern const gw_kernels gw_kernels_scalar, gw_kernels_avx2, gw_kernels_avx512, gw_kernels_neon;

#endif
