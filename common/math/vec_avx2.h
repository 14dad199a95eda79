/* The vector operations of vec.h in AVX2 with F16C. */
#ifndef GW_COMMON_MATH_VEC_AVX2_H
#define GW_COMMON_MATH_VEC_AVX2_H

#include <immintrin.h>

enum { LANES = 8 };

#include "common/math/vec.h"

INLINE vec vec_sqrt(vec x)
{
    return _mm256_sqrt_ps(x);
}

INLINE bool vec_any(vec_bits x)
{
    return !_mm256_testz_si256((__m256i)x, (__m256i)x);
}

INLINE vec vec_load_f16(const uint16_t *from)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from));
}

INLINE void vec_store_f16(uint16_t *to, vec x)
{
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vec_bits vec_load_u16(const uint16_t *from)
{
    return (vec_bits)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from));
}

INLINE void vec_store_u16(uint16_t *to, vec_bits x)
{
    __m128i low = _mm256_castsi256_si128((__m256i)x);
    __m128i high = _mm256_extracti128_si256((__m256i)x, 1);
    _mm_storeu_si128((void *)to, _mm_packus_epi32(low, high));
}

#endif
