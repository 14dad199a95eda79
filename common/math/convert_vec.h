/* gw_narrow() and gw_widen() in vector instructions. On x86-64 they need AVX2. */
#ifndef GW_COMMON_MATH_CONVERT_VEC_H
#define GW_COMMON_MATH_CONVERT_VEC_H

#include "common/base/numbers.h"

void gw_narrow_vec(gw_dtype dtype, const float *from, void *to, size_t count);
void gw_widen_vec(gw_dtype dtype, const void *from, float *to, size_t count);

#endif
