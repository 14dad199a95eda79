#include "tests/device/trainer/rig.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `name` */
#define POINTER(name, ...) int (*name)(__VA_ARGS__);
static struct {
    GW_ASCEND_CALLS(POINTER)
    MORE_ASCEND_CALLS(POINTER)
} acl;

static void bind(void *library)
{
#define BIND(name, ...) bind_call(library, #name, &acl.name);
    GW_ASCEND_CALLS(BIND)
    MORE_ASCEND_CALLS(BIND)
}

static int start(void)
{
    uint32_t count;
    DRIVER_OK(acl.aclInit(NULL)); /* which fails if gradwire has called it */
    DRIVER_OK(acl.aclrtGetDeviceCount(&count));
    return (int)count;
}

static void select_device(int ordinal)
{
    DRIVER_OK(acl.aclrtSetDevice(ordinal));
}

static void *context(void)
{
    void *current;
    DRIVER_OK(acl.aclrtGetCurrentContext(&current));
    return current;
}

static void *alloc(size_t bytes)
{
    void *memory;
    DRIVER_OK(acl.aclrtMalloc(&memory, bytes, 0));
    return memory;
}

static void free_memory(void *memory)
{
    DRIVER_OK(acl.aclrtFree(memory));
}

static void *stream_new(void)
{
    void *stream;
    DRIVER_OK(acl.aclrtCreateStream(&stream));
    return stream;
}

static void copy(void *to, const void *from, size_t bytes, int kind, void *stream)
{
    DRIVER_OK(acl.aclrtMemcpyAsync(to, bytes, from, bytes, kind, stream));
}

static void call(void *stream, void (*function)(void *), void *argument)
{
    DRIVER_OK(acl.aclrtLaunchHostFunc(stream, function, argument));
}

static void wait_for(void *stream)
{
    DRIVER_OK(acl.aclrtSynchronizeStream(stream));
}

const rig ascend_rig = {"ascend",      {"libacl_rt.so", "libascendcl.so"},
                        bind,          start,
                        select_device, context,
                        alloc,         free_memory,
                        stream_new,    copy,
                        call,          wait_for};
