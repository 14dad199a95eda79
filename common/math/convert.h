/* Converts arrays from fp32 to fp16 or bf16, rounding to nearest even, and back. */
#ifndef GW_COMMON_MATH_CONVERT_H
#define GW_COMMON_MATH_CONVERT_H

#include "common/base/numbers.h"

void gw_narrow(gw_dtype dtype, const float *from, void *to, size_t count);
void gw_widen(gw_dtype dtype, const void *from, float *to, size_t count);

#endif
