/* Ascend NPUs, through AscendCL. */
#include "client/device/ascend_api.h"
#include "client/device/driver.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `name` */
#define POINTER(name, ...) int (*name)(__VA_ARGS__);
static struct {
    GW_ASCEND_CALLS(POINTER)
    GW_ASCEND_NEWER_CALLS(POINTER)
} acl;

#define REQUIRED(name, ...) {#name, &acl.name, false},
#define OPTIONAL(name, ...) {#name, &acl.name, true},
static const gw_driver_call calls[] = {GW_ASCEND_CALLS(REQUIRED)
                                           GW_ASCEND_NEWER_CALLS(OPTIONAL){0}};

static gw_words explain(int code)
{
    gw_words words = {""};
    gw_append(words.text, sizeof words.text, "AscendCL error %d", code);
    return words;
}

/* ---- Devices and contexts ---- */

static int start(int *devices, gw_words *version)
{
    uint32_t count = 0;
    int code = acl.aclInit(NULL);
    if (!code || code == GW_ACL_ALREADY_INITIALIZED)
        code = acl.aclrtGetDeviceCount(&count);
    gw_append(version->text, sizeof version->text, "AscendCL");
    *devices = (int)count;
    return code;
}

static void *current_context(void)
{
    void *context;
    return acl.aclrtGetCurrentContext(&context) ? NULL : context;
}

/* Without aclrtPointerGetAttributes(), what the CPU cannot read is on the current device. */
static int guess_place(const void *address, gw_place *place)
{
    int32_t ordinal;
    if (gw_cpu_can_read(address))
        return 0;
    int code = acl.aclrtGetDevice(&ordinal);
    if (!code)
        *place = (gw_place){&gw_ascend, ordinal, current_context(), false};
    return code;
}

/* A stream works only in its own context, which is taken to be the caller's. */
static int locate(const void *address, gw_place *place)
{
    gw_acl_attributes it;
    int32_t current;
    if (!acl.aclrtPointerGetAttributes)
        return guess_place(address, place);
    int code = acl.aclrtPointerGetAttributes(address, &it);
    if (code || (it.location != GW_ACL_ON_DEVICE && it.location != GW_ACL_MANAGED))
        return code;
    bool here = !acl.aclrtGetDevice(&current) && current == (int32_t)it.device;
    *place = (gw_place){&gw_ascend, (int)it.device, here ? current_context() : NULL,
                        it.location == GW_ACL_MANAGED};
    return 0;
}

static gw_abilities abilities(int ordinal)
{
    (void)ordinal;
    return (gw_abilities){0};
}

static int enter(void *context, void **before)
{
    *before = current_context();
    return acl.aclrtSetCurrentContext(context);
}

/* AscendCL has no way back to having no context. */
static void leave(void *before)
{
    if (before)
        acl.aclrtSetCurrentContext(before);
}

/* There is no release: aclrtResetDevice() could take the device from under the program. */
static int retain(int ordinal, void **context)
{
    void *before = current_context();
    int code = acl.aclrtSetDevice(ordinal);
    if (!code)
        code = acl.aclrtGetCurrentContext(context);
    leave(before);
    return code;
}

/* ---- Memory, streams and events ---- */

static int allocate(size_t bytes, void **memory)
{
    return acl.aclrtMalloc(memory, bytes, 0);
}

static void free_memory(void *memory)
{
    acl.aclrtFree(memory);
}

static int allocate_pinned(size_t bytes, void **memory)
{
    return acl.aclrtMallocHost(memory, bytes);
}

static void free_pinned(void *memory)
{
    acl.aclrtFreeHost(memory);
}

static int stream_new(void **stream)
{
    return acl.aclrtCreateStream(stream);
}

static int stream_wait(void *stream)
{
    return acl.aclrtSynchronizeStream(stream);
}

static void stream_free(void *stream)
{
    acl.aclrtDestroyStream(stream);
}

static int copy(gw_direction direction, void *to, const void *from, size_t bytes, void *stream)
{
    int kind = direction == GW_TO_HOST ? GW_ACL_DEVICE_TO_HOST : GW_ACL_HOST_TO_DEVICE;
    return acl.aclrtMemcpyAsync(to, bytes, from, bytes, kind, stream);
}

/* The copier reuses events, and only those of this kind can be recorded again. */
static int event_new(void **event)
{
    return acl.aclrtCreateEventExWithFlag(event, GW_ACL_EVENT_TRACKS_PROGRESS);
}

static int event_record(void *event, void *stream)
{
    return acl.aclrtRecordEvent(event, stream);
}

static int event_reached(void *event, bool *yes)
{
    int status = 0, code = acl.aclrtQueryEventStatus(event, &status);
    *yes = status == GW_ACL_EVENT_COMPLETE;
    return code;
}

static void event_free(void *event)
{
    acl.aclrtDestroyEvent(event);
}

const gw_driver gw_ascend = {
    .name = "ascend",
    .title = "Ascend",
    .files = {"libacl_rt.so", "libascendcl.so"},
    .repair = "check the NPU with npu-smi info, and read the logs in ~/ascend/log",
    .direct_needs = "load npu_peermem, and align buffers to 4 KiB",
    .calls = calls,
    .explain = explain,
    .start = start,
    .locate = locate,
    .abilities = abilities,
    .retain = retain,
    .enter = enter,
    .leave = leave,
    .allocate = allocate,
    .free = free_memory,
    .allocate_pinned = allocate_pinned,
    .free_pinned = free_pinned,
    .stream_new = stream_new,
    .stream_wait = stream_wait,
    .stream_free = stream_free,
    .copy = copy,
    .event_new = event_new,
    .event_record = event_record,
    .event_reached = event_reached,
    .event_free = event_free,
};
