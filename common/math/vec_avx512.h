/* The vector operations of vec.h in AVX-512F. */
#ifndef GW_COMMON_MATH_VEC_AVX512_H
#define GW_COMMON_MATH_VEC_AVX512_H

#include <immintrin.h>

enum { LANES = 16 };

#include "common/math/vec.h"

INLINE vec vec_sqrt(vec x)
{
    return _mm512_sqrt_ps(x);
}

INLINE bool vec_any(vec_bits x)
{
    return _mm512_test_epi32_mask((__m512i)x, (__m512i)x) != 0;
}

INLINE vec vec_load_f16(const uint16_t *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from));
}

INLINE void vec_store_f16(uint16_t *to, vec x)
{
    _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vec_bits vec_load_u16(const uint16_t *from)
{
    return (vec_bits)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from));
}

INLINE void vec_store_u16(uint16_t *to, vec_bits x)
{
    _mm256_storeu_si256((void *)to, _mm512_cvtepi32_epi16((__m512i)x));
}

#endif
