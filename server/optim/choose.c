/* Chooses the kernels for this processor. */
#include "server/optim/pass.h"

#if defined(__x86_64__)
#include <cpuid.h>

static bool has_avx2_and_f16c(void)
{
    unsigned eax, ebx, ecx, edx;
    return __builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
           (ecx & bit_F16C);
}
#endif

static bool is_wanted(const gw_kernels *kernels, const char *name)
{
    return strcmp(name, "auto") == 0 || strcmp(name, kernels->name) == 0;
}

const gw_kernels *gw_kernels_find(const char *name)
{
#if defined(__x86_64__)
    if (is_wanted(&gw_kernels_avx512, name) && __builtin_cpu_supports("avx512f"))
        return &gw_kernels_avx512;
    if (is_wanted(&gw_kernels_avx2, name) && has_avx2_and_f16c())
        return &gw_kernels_avx2;
#elif defined(__aarch64__)
    if (is_wanted(&gw_kernels_neon, name))
        return &gw_kernels_neon;
#endif
    return is_wanted(&gw_kernels_scalar, name) ? &gw_kernels_scalar : NULL;
}
