/* The kernels for NEON, which every AArch64 processor has. */
#include "common/math/vec_neon.h"

enum { UNROLL = 4 };

#include "server/optim/body.h"

const gw_kernels gw_kernels_neon = KERNELS("neon");
