#include "common/math/convert.h"

#include "common/math/convert_vec.h"
#include "common/math/vec_scalar.h"

/* It builds on the operations above, so it comes last. */
#include "common/math/vec_convert.h"

static bool has_vectors(void)
{
#ifdef __x86_64__
    return __builtin_cpu_supports("avx2"); /* every processor with AVX2 has F16C */
#else
    return true;
#endif
}

void gw_narrow(gw_dtype dtype, const float *from, void *to, size_t count)
{
    if (has_vectors())
        gw_narrow_vec(dtype, from, to, count);
    else
        vec_narrow(dtype, from, to, count);
}

void gw_widen(gw_dtype dtype, const void *from, float *to, size_t count)
{
    if (has_vectors())
        gw_widen_vec(dtype, from, to, count);
    else
        vec_widen(dtype, from, to, count);
}
