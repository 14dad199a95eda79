/* The kernels for AVX-512. They need only its foundation, AVX-512F. */
#include "common/math/vec_avx512.h"

enum { UNROLL = 2 };

#include "server/optim/body.h"

const gw_kernels gw_kernels_avx512 = KERNELS("avx512");
