#include "tools/doctor/devices.h"

#include <stdio.h>

#include "client/device/context.h"
#include "client/device/loader.h"
#include "tools/doctor/rdma.h"

enum { TRIAL_BYTES = 2 << 20, ECHO_BYTES = 64 };

static gw_status count_devices(const gw_driver *driver, bool *present, int *count,
                               gw_words *version, gw_error *err)
{
    *count = 0;
    *version = (gw_words){""};
    if (gw_driver_load(driver, present, err))
        return GW_ERR_DEVICE;
    int code = driver->start(count, version);
    return code ? gw_fail_with_fix(err, GW_ERR_DEVICE, driver->repair,
                                   "the driver does not start: %s", driver->explain(code).text)
                : GW_OK;
}

static void check_driver(gw_check_context *context, const gw_driver *driver)
{
    gw_words version;
    gw_error err;
    bool present;
    int count;
    gw_status status = count_devices(driver, &present, &count, &version, &err);
    if (!present)
        gw_find(context, GW_GRADE_NOTE,
                "if there is a device, install its driver or add it to LD_LIBRARY_PATH",
                "no driver (%s)", err.text);
    else if (status)
        gw_find_error(context, GW_GRADE_WARNING, driver->repair, "", &err);
    else if (!count)
        gw_find(context, GW_GRADE_NOTE,
                "if there is one, make it visible to this process or container",
                "%s finds no device", version.text);
    else
        gw_find(context, GW_GRADE_OK, NULL, "%s, with %d device%s", version.text, count,
                count == 1 ? "" : "s");
}

void gw_check_cuda(gw_check_context *context)
{
    check_driver(context, &gw_cuda);
}

void gw_check_ascend(gw_check_context *context)
{
    check_driver(context, &gw_ascend);
}

/* ---- Paths ---- */

typedef struct trial {
    gw_check_context *context;
    gw_rdma *rdma;
    gw_error no_rdma;
} trial;

static gw_status echo(gw_device_context *device, void *memory, gw_error *err)
{
    char *sent = device->slots[GW_TO_DEVICE].free[0], *back = device->slots[GW_TO_HOST].free[0];
    for (int i = 0; i < ECHO_BYTES; i++)
        back[i] = (char)~(sent[i] = (char)i);
    if (gw_device_copy(device, GW_TO_DEVICE, memory, sent, ECHO_BYTES, err) ||
        gw_device_copy(device, GW_TO_HOST, back, memory, ECHO_BYTES, err))
        return err->status;
    if (memcmp(sent, back, ECHO_BYTES) != 0)
        return gw_fail_with_fix(err, GW_ERR_DEVICE, device->driver->repair,
                                "%s gave back other bytes than it was given", device->name);
    return GW_OK;
}

static void report_path(const trial *t, gw_device_context *device, void *memory)
{
    const gw_settings *settings = t->context->settings;
    const char *obstacle = gw_device_obstacle(device, settings);
    gw_region region = {.base = memory, .bytes = TRIAL_BYTES};
    bool tries = t->rdma && !obstacle;
    char prefix[64];
    gw_error why = t->no_rdma;
    if (obstacle)
        gw_error_set(&why, GW_OK, "%s", obstacle);
    gw_path path = tries ? gw_device_register(device, t->rdma, &region, &why) : GW_PATH_STAGED;
    if (tries)
        gw_rdma_deregister(t->rdma, &region);
    snprintf(prefix, sizeof prefix, "%s %s%s", device->name, gw_path_names[path],
             *why.text ? ": " : "");
    gw_grade grade = path != GW_PATH_STAGED                      ? GW_GRADE_OK
                     : settings->device_path == GW_DEVICE_DIRECT ? GW_GRADE_FAILED
                     : tries                                     ? GW_GRADE_WARNING
                                                                 : GW_GRADE_NOTE;
    gw_find_error(t->context, grade,
                  grade == GW_GRADE_FAILED ? "use device_path=auto, which stages" : NULL, prefix,
                  &why);
}

static gw_status try_device(const trial *t, gw_device_context *device, gw_error *err)
{
    const gw_driver *driver = device->driver;
    void *before, *memory = NULL;
    int code = driver->enter(device->context, &before);
    if (code)
        return gw_device_failed(device, "use the context", code, err);
    code = driver->allocate(TRIAL_BYTES, &memory);
    gw_status status =
        code ? gw_device_failed(device, "allocate memory", code, err) : echo(device, memory, err);
    if (!status)
        report_path(t, device, memory);
    if (!code)
        driver->free(memory);
    driver->leave(before);
    return status;
}

static void try_driver(const trial *t, const gw_driver *driver)
{
    gw_words version;
    gw_error err;
    bool present;
    int count;
    if (count_devices(driver, &present, &count, &version, &err))
        return;
    for (int ordinal = 0; ordinal < count; ordinal++) {
        gw_device_context *device = NULL;
        if (gw_device_open(&(gw_place){.driver = driver, .ordinal = ordinal}, t->context->settings,
                           t->rdma, &device, &err) ||
            try_device(t, device, &err))
            gw_find_error(t->context, GW_GRADE_FAILED, driver->repair, "", &err);
        if (device)
            gw_device_close(device, t->rdma);
    }
}

void gw_check_device_paths(gw_check_context *context)
{
    trial t = {
        context, NULL, {.status = GW_OK, .text = "the transport that was named is not rdma"}};
    uint32_t transport = context->settings->net.transport;
    bool present;
    if (transport == GW_TRANSPORT_AUTO || transport == GW_TRANSPORT_RDMA)
        gw_check_open_rdma(context, &t.rdma, &present, &t.no_rdma);
    try_driver(&t, &gw_cuda);
    try_driver(&t, &gw_ascend);
    gw_rdma_close(t.rdma);
}
