/* libacl_rt.so; with FAKE_OLD, the libascendcl.so that cannot say what a pointer is. */
#include "tests/device/fake/machine.h"
#include "tests/device/more_api.h"

#define DECLARE(name, ...) int name(__VA_ARGS__);
GW_ASCEND_CALLS(DECLARE)
GW_ASCEND_NEWER_CALLS(DECLARE)
MORE_ASCEND_CALLS(DECLARE)

enum {
    INVALID = 107000,
    NO_DEVICE = 107001,
    NO_CONTEXT = 107002,
    OTHER_CONTEXT = 107003,
    NO_MEMORY = 207001,
    CORE_FAULT = 507015,
    UNREGISTERED = 2
};

#define NEED(condition, error)                                                                     \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return error;                                                                          \
    } while (0)
#define NEED_CONTEXT()                                                                             \
    NEED((fake_enter_driver(), current), NO_CONTEXT);                                              \
    NEED(!fake_failed, CORE_FAULT)
#define NEED_STREAM(handle)                                                                        \
    NEED_CONTEXT();                                                                                \
    NEED(stream_of(handle), OTHER_CONTEXT)

const bool fake_needs_flush = false;

static int contexts[FAKE_DEVICES] = {0, 1};
static _Thread_local int *current;

int aclInit(const char *config)
{
    NEED(!config, INVALID);
    return atomic_exchange(&fake_started, true) ? GW_ACL_ALREADY_INITIALIZED : 0;
}

int aclrtGetDeviceCount(uint32_t *count)
{
    *count = getenv("FAKE_DEVICE_ABSENT") ? 0 : FAKE_DEVICES;
    return 0;
}

int aclrtGetDevice(int32_t *device)
{
    NEED(current, NO_CONTEXT);
    *device = *current;
    return 0;
}

int aclrtSetDevice(int32_t device)
{
    NEED(fake_started && device >= 0 && device < FAKE_DEVICES, NO_DEVICE);
    current = &contexts[device];
    return 0;
}

int aclrtGetCurrentContext(void **context)
{
    NEED(current, NO_CONTEXT);
    *context = current;
    return 0;
}

int aclrtSetCurrentContext(void *context)
{
    fake_enter_driver();
    NEED(context, INVALID);
    current = context;
    return 0;
}

#ifndef FAKE_OLD
int aclrtPointerGetAttributes(const void *address, gw_acl_attributes *attributes)
{
    NEED(fake_started, NO_CONTEXT);
    fake_block block = fake_block_at(address);
    *attributes = (gw_acl_attributes){.device = (uint32_t)block.ordinal,
                                      .location = block.kind == FAKE_PLAIN ? GW_ACL_ON_DEVICE
                                                  : block.kind             ? 0
                                                                           : UNREGISTERED};
    return 0;
}
#endif

static int allocate(fake_kind kind, void **memory, size_t bytes)
{
    NEED_CONTEXT();
    NEED(bytes, INVALID);
    *memory = fake_allocate(kind, *current, bytes, NULL);
    return *memory ? 0 : NO_MEMORY;
}

int aclrtMalloc(void **memory, size_t bytes, int policy)
{
    NEED(!policy, INVALID);
    return allocate(FAKE_PLAIN, memory, bytes);
}

int aclrtFree(void *memory)
{
    NEED_CONTEXT();
    return fake_release(memory) ? 0 : INVALID;
}

int aclrtMallocHost(void **memory, size_t bytes)
{
    int code = allocate(FAKE_PINNED, memory, bytes);
    fake_resources += !code;
    return code;
}

int aclrtFreeHost(void *memory)
{
    int code = aclrtFree(memory);
    fake_resources -= !code;
    return code;
}

static fake_stream *stream_of(fake_stream *handle)
{
    if (!handle)
        return fake_default_stream(*current);
    return fake_is_stream(handle) && handle->ordinal == *current ? handle : NULL;
}

int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t bytes, int kind, void *stream)
{
    NEED_STREAM(stream);
    int real_kind = (fake_on_device(to, 1) ? GW_ACL_HOST_TO_DEVICE : 0) |
                    (fake_on_device(from, 1) ? GW_ACL_DEVICE_TO_HOST : 0);
    NEED(kind == real_kind && bytes <= room, INVALID);
    return fake_copy(stream_of(stream), to, from, bytes) ? 0 : INVALID;
}

int aclrtLaunchHostFunc(void *stream, void (*call)(void *), void *argument)
{
    NEED_STREAM(stream);
    fake_enqueue(stream_of(stream), (fake_work){.call = call, .to = argument});
    return 0;
}

int aclrtCreateStream(void **stream)
{
    NEED_CONTEXT();
    *stream = fake_stream_new(*current);
    fake_resources++;
    return 0;
}

int aclrtDestroyStream(void *stream)
{
    NEED_STREAM(stream);
    stream_of(stream)->destroyed = true;
    fake_resources--;
    return 0;
}

int aclrtSynchronizeStream(void *stream)
{
    NEED_STREAM(stream);
    fake_wait(stream_of(stream));
    return fake_failed ? CORE_FAULT : 0;
}

int aclrtCreateEventExWithFlag(void **event, uint32_t flags)
{
    NEED_CONTEXT();
    NEED(flags & GW_ACL_EVENT_TRACKS_PROGRESS, INVALID);
    fake_event *fresh = *event = calloc(1, sizeof *fresh);
    NEED(fresh, NO_MEMORY);
    fresh->ordinal = *current;
    fake_resources++;
    return 0;
}

int aclrtDestroyEvent(void *event)
{
    free(event);
    fake_resources--;
    return 0;
}

int aclrtRecordEvent(void *event, void *stream)
{
    NEED_STREAM(stream);
    NEED(((fake_event *)event)->ordinal == *current, OTHER_CONTEXT);
    fake_record(event, stream_of(stream));
    return 0;
}

int aclrtQueryEventStatus(void *event, int *status)
{
    NEED_CONTEXT();
    *status = fake_reached(event) ? GW_ACL_EVENT_COMPLETE : 0;
    return fake_failed ? CORE_FAULT : 0;
}
