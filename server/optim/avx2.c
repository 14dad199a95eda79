/* The kernels for AVX2 with F16C. */
#include "common/math/vec_avx2.h"

enum { UNROLL = 4 };

#include "server/optim/body.h"

const gw_kernels gw_kernels_avx2 = KERNELS("avx2");
