/*
 * Every element type of the safetensors format. Tensors that are trained have one of the public
 * gw_dtype values, and stored arrays may have any.
 */
#ifndef GW_COMMON_BASE_DTYPES_H
#define GW_COMMON_BASE_DTYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <gradwire/types.h>

/*
 * These continue the numbers of gw_dtype. The coordinator's state stores them, so add new ones
 * last.
 */
enum {
    GW_U64 = GW_I64 + 1,
    GW_F64,
    GW_C64,
    GW_I32,
    GW_U32,
    GW_I16,
    GW_U16,
    GW_I8,
    GW_U8,
    GW_BOOL,
    GW_F8_E4M3,
    GW_F8_E5M2,
    GW_F8_E8M0,
    GW_F8_E4M3FNUZ,
    GW_F8_E5M2FNUZ,
    GW_F6_E2M3,
    GW_F6_E3M2,
    GW_F4,
    GW_UNKNOWN_DTYPE
};

typedef struct gw_dtype_info {
    const char *code; /* as safetensors has it */
    const char *name; /* as messages have it */
    unsigned bits;
} gw_dtype_info;

static inline gw_dtype_info gw_dtype_info_of(uint32_t dtype)
{
    static const gw_dtype_info all[] = {
        [GW_F32] = {"F32", "fp32", 32},
        [GW_F16] = {"F16", "fp16", 16},
        [GW_BF16] = {"BF16", "bf16", 16},
        [GW_I64] = {"I64", "int64", 64},
        [GW_U64] = {"U64", "uint64", 64},
        [GW_F64] = {"F64", "fp64", 64},
        [GW_C64] = {"C64", "complex64", 64},
        [GW_I32] = {"I32", "int32", 32},
        [GW_U32] = {"U32", "uint32", 32},
        [GW_I16] = {"I16", "int16", 16},
        [GW_U16] = {"U16", "uint16", 16},
        [GW_I8] = {"I8", "int8", 8},
        [GW_U8] = {"U8", "uint8", 8},
        [GW_BOOL] = {"BOOL", "bool", 8},
        [GW_F8_E4M3] = {"F8_E4M3", "fp8_e4m3", 8},
        [GW_F8_E5M2] = {"F8_E5M2", "fp8_e5m2", 8},
        [GW_F8_E8M0] = {"F8_E8M0", "fp8_e8m0", 8},
        [GW_F8_E4M3FNUZ] = {"F8_E4M3FNUZ", "fp8_e4m3fnuz", 8},
        [GW_F8_E5M2FNUZ] = {"F8_E5M2FNUZ", "fp8_e5m2fnuz", 8},
        [GW_F6_E2M3] = {"F6_E2M3", "fp6_e2m3", 6},
        [GW_F6_E3M2] = {"F6_E3M2", "fp6_e3m2", 6},
        [GW_F4] = {"F4", "fp4", 4},
        [GW_UNKNOWN_DTYPE] = {"", "an unknown type", 8},
    };
    return all[dtype < GW_UNKNOWN_DTYPE ? dtype : GW_UNKNOWN_DTYPE];
}

static inline const char *gw_dtype_code(uint32_t dtype)
{
    return gw_dtype_info_of(dtype).code;
}

static inline const char *gw_dtype_name(uint32_t dtype)
{
    return gw_dtype_info_of(dtype).name;
}

static inline unsigned gw_dtype_bits(uint32_t dtype)
{
    return gw_dtype_info_of(dtype).bits;
}

/* The bytes of an element, or 1 if it has fewer than 8 bits. */
static inline size_t gw_dtype_size(uint32_t dtype)
{
    return (gw_dtype_bits(dtype) + 7) / 8;
}

/* Whether it is a float type that gw_convert() can read. */
static inline bool gw_dtype_is_float(uint32_t dtype)
{
    return dtype <= GW_BF16 || dtype == GW_F64;
}

/* The type with this safetensors code, or GW_UNKNOWN_DTYPE. */
static inline uint32_t gw_dtype_parse(const char *code)
{
    uint32_t dtype = 0;
    while (dtype < GW_UNKNOWN_DTYPE && strcmp(code, gw_dtype_code(dtype)) != 0)
        dtype++;
    return dtype;
}

#endif
