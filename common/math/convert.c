#include "common/math/convert.h"

#ifdef __x86_64__
#include <immintrin.h>

enum { LANES = 8 };

#define WIDE __attribute__((target("avx2,f16c")))

WIDE static __m128i to_bf16(__m256 x)
{
    __m256i bits = _mm256_castps_si256(x), one = _mm256_set1_epi32(1);
    __m256i half = _mm256_add_epi32(_mm256_set1_epi32(0x7fff), _mm256_srli_epi32(bits, 16) & one);
    __m256i nan = _mm256_castps_si256(_mm256_cmp_ps(x, x, _CMP_UNORD_Q));
    __m256i rounded =
        _mm256_blendv_epi8(_mm256_add_epi32(bits, half), bits | _mm256_set1_epi32(0x00400000), nan);
    rounded = _mm256_srli_epi32(rounded, 16);
    return _mm_packus_epi32(_mm256_castsi256_si128(rounded), _mm256_extracti128_si256(rounded, 1));
}

/* These two return how many elements they have done. */
WIDE static size_t narrow_vectors(gw_dtype dtype, const float *from, uint16_t *to, size_t count)
{
    size_t at = 0;
    for (; at + LANES <= count; at += LANES) {
        __m256 x = _mm256_loadu_ps(from + at);
        _mm_storeu_si128((void *)(to + at), dtype == GW_F16
                                                ? _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)
                                                : to_bf16(x));
    }
    return at;
}

WIDE static size_t widen_vectors(gw_dtype dtype, const uint16_t *from, float *to, size_t count)
{
    size_t at = 0;
    for (; at + LANES <= count; at += LANES) {
        __m128i x = _mm_loadu_si128((const void *)(from + at));
        _mm256_storeu_ps(to + at, dtype == GW_F16 ? _mm256_cvtph_ps(x)
                                                  : _mm256_castsi256_ps(_mm256_slli_epi32(
                                                        _mm256_cvtepu16_epi32(x), 16)));
    }
    return at;
}

/* Every processor with AVX2 has F16C. */
#define BY_VECTORS(function, ...) (__builtin_cpu_supports("avx2") ? function(__VA_ARGS__) : 0)
#else
#define BY_VECTORS(function, ...) 0
#endif

void gw_narrow(gw_dtype dtype, const float *from, void *to, size_t count)
{
    for (size_t at = BY_VECTORS(narrow_vectors, dtype, from, to, count); at < count; at++)
        gw_element_set(dtype, to, at, gw_element_get(GW_F32, from, at));
}

void gw_widen(gw_dtype dtype, const void *from, float *to, size_t count)
{
    for (size_t at = BY_VECTORS(widen_vectors, dtype, from, to, count); at < count; at++)
        gw_element_set(GW_F32, to, at, gw_element_get(dtype, from, at));
}
