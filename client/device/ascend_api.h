/* The part of AscendCL that gradwire calls. Handles are `void *`, and enums `int`. */
#ifndef GW_CLIENT_DEVICE_ASCEND_API_H
#define GW_CLIENT_DEVICE_ASCEND_API_H

#include <stddef.h>
#include <stdint.h>

enum {
    GW_ACL_ALREADY_INITIALIZED = 100002,
    GW_ACL_HOST_TO_DEVICE = 1,
    GW_ACL_DEVICE_TO_HOST = 2,
    GW_ACL_ON_DEVICE = 1,
    GW_ACL_MANAGED = 3,
    GW_ACL_EVENT_TRACKS_PROGRESS = 2,
    GW_ACL_EVENT_COMPLETE = 1
};

typedef struct gw_acl_attributes {
    uint32_t device, location, page_size, reserved[4];
} gw_acl_attributes;

#define GW_ASCEND_CALLS(X)                                                                         \
    X(aclInit, const char *)                                                                       \
    X(aclrtGetDeviceCount, uint32_t *)                                                             \
    X(aclrtGetDevice, int32_t *)                                                                   \
    X(aclrtSetDevice, int32_t)                                                                     \
    X(aclrtGetCurrentContext, void **)                                                             \
    X(aclrtSetCurrentContext, void *)                                                              \
    X(aclrtMalloc, void **, size_t, int)                                                           \
    X(aclrtFree, void *)                                                                           \
    X(aclrtMallocHost, void **, size_t)                                                            \
    X(aclrtFreeHost, void *)                                                                       \
    X(aclrtMemcpyAsync, void *, size_t, const void *, size_t, int, void *)                         \
    X(aclrtCreateStream, void **)                                                                  \
    X(aclrtDestroyStream, void *)                                                                  \
    X(aclrtSynchronizeStream, void *)                                                              \
    X(aclrtCreateEventExWithFlag, void **, uint32_t)                                               \
    X(aclrtDestroyEvent, void *)                                                                   \
    X(aclrtRecordEvent, void *, void *)                                                            \
    X(aclrtQueryEventStatus, void *, int *)

#define GW_ASCEND_NEWER_CALLS(X) X(aclrtPointerGetAttributes, const void *, gw_acl_attributes *)

#endif
