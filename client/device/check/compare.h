/* Macros that stop the build where a list like those in cuda_api.h disagrees with the toolkit. */
#ifndef GW_CLIENT_DEVICE_CHECK_COMPARE_H
#define GW_CLIENT_DEVICE_CHECK_COMPARE_H

#include <cuda.h>

#define GW_SPELL(name) #name

#define GW_CHECK_CONSTANT(name, value)                                                             \
    _Static_assert((name) == (value), #name " has another value");

/* cuda.h renames a call that has a newer version, and dlsym() would find the old one. */
#define GW_CHECK_CALL(name, ...)                                                                   \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), unsigned(__VA_ARGS__)),          \
                   #name " has another type");                                                     \
    _Static_assert(sizeof #name == sizeof GW_SPELL(name), #name " is now " GW_SPELL(name));

#endif
