/* One pass over a chunk, reduced to what the inner loop needs: pointers and flags. */
#ifndef GW_SERVER_OPTIM_PASS_H
#define GW_SERVER_OPTIM_PASS_H

#include "common/config/rules.h"
#include "server/optim/kernels.h"

/* A pass runs a gw_rule, or only adds up. */
enum { GW_PASS_SUM = GW_RULE_COUNT };

typedef struct gw_pass {
    uint32_t kind; /* a gw_rule or GW_PASS_SUM */
    bool divide;   /* by `scale`; otherwise multiply by it, which gives the same bits sooner */
    float scale;   /* negative under `maximize` */

    const float *master_in;
    float *master_out; /* GW_PASS_SUM stores here */
    void *values;
    const float *state_in[GW_STATE_PLANES];
    float *state_out[GW_STATE_PLANES];

    /*
     * The old contents of each plane whose infinities came from the user, such as a mask, and may
     * stay. NULL for a plane that has overflowed.
     */
    const void *given[GW_PLANE_COUNT];
    uint32_t *overflowed; /* gets the bits that an update returns */
} gw_pass;

/* Works out the pass of an update, and carries over any state that the pass will not write. */
gw_pass gw_pass_prepare(const gw_sum *sum, const gw_update *update, uint32_t *overflowed);

/* Whether an update reads and writes state array `index`. gw_set() can put one out of use. */
static inline bool gw_uses_state(const gw_update *update, int index)
{
    return update->out[GW_PLANE_STATE0 + index] &&
           gw_state_in_use(update->options, GW_PLANE_STATE0 + index);
}

struct gw_factors; /* of the optimizer; body.h has it */

/* Runs a pass on the elements from `from` on, one at a time. Vector kernels end with it. */
void gw_pass_finish(const gw_sum *sum, const gw_pass *pass, const struct gw_factors *factors,
                    size_t from);

extern const gw_kernels gw_kernels_scalar, gw_kernels_avx2, gw_kernels_avx512, gw_kernels_neon;

#endif
