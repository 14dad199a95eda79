/* The kernels in plain C, for any processor and for the ends of arrays. */
#include "common/math/vec_scalar.h"

enum { UNROLL = 1 };

#include "server/optim/body.h"

const gw_kernels gw_kernels_scalar = KERNELS("scalar");

void gw_pass_finish(const gw_sum *sum, const gw_pass *pass, const gw_factors *factors, size_t from)
{
    loops[pass->kind](sum, pass, factors, from);
}
