/* The vector operations of vec.h in NEON. */
#ifndef GW_COMMON_MATH_VEC_NEON_H
#define GW_COMMON_MATH_VEC_NEON_H

#include <arm_neon.h>

enum { LANES = 4 };

#include "common/math/vec.h"

INLINE vec vec_sqrt(vec x)
{
    return vsqrtq_f32(x);
}

INLINE bool vec_any(vec_bits x)
{
    return vmaxvq_u32(x) != 0;
}

INLINE vec vec_load_f16(const uint16_t *from)
{
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

INLINE void vec_store_f16(uint16_t *to, vec x)
{
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(x)));
}

INLINE vec_bits vec_load_u16(const uint16_t *from)
{
    return vmovl_u16(vld1_u16(from));
}

INLINE void vec_store_u16(uint16_t *to, vec_bits x)
{
    vst1_u16(to, vmovn_u32(x));
}

#endif
