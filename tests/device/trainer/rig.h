/* A device as the cases see it, through its vendor's API alone. A failed call ends the test. */
#ifndef GW_TESTS_DEVICE_RIG_H
#define GW_TESTS_DEVICE_RIG_H

#include <dlfcn.h>
#include <stdbool.h>

#include "tests/device/more_api.h"
#include "tests/unit/check.h"

#define DRIVER_OK(call)                                                                            \
    do {                                                                                           \
        int code = (int)(call);                                                                    \
        CHECK_THAT(!code, "%s gave %d", #call, code);                                              \
    } while (0)

typedef struct rig {
    const char *name, *files[3];
    void (*bind)(void *library);
    int (*start)(void); /* returns the number of devices */
    void (*select)(int ordinal);
    void *(*context)(void);
    void *(*alloc)(size_t bytes);
    void (*free)(void *memory);
    void *(*stream)(void);
    void (*copy)(void *to, const void *from, size_t bytes, int acl_kind, void *stream);
    void (*call)(void *stream, void (*function)(void *), void *argument);
    void (*wait)(void *stream);
} rig;

extern const rig cuda_rig, ascend_rig;

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `name` */
#define CUDA_POINTER(name, ...) unsigned (*name)(__VA_ARGS__);
extern struct cuda_calls {
    GW_CUDA_CALLS(CUDA_POINTER)
    MORE_CUDA_CALLS(CUDA_POINTER)
} cu;

static inline void bind_call(void *library, const char *name, void *pointer)
{
    void *call = dlsym(library, name);
    CHECK_THAT(call, "the driver has no %s", name);
    memcpy(pointer, &call, sizeof call);
}

#endif
