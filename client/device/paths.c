#include "client/device/paths.h"

#include "client/core/connections/leave.h"

typedef struct usage {
    const char *device;
    unsigned paths; /* a bit for each gw_path */
    char reason[GW_REASON_BYTES];
} usage;

static usage *usages_end(const gw_buf *usages)
{
    return usages->size ? (usage *)(void *)(usages->data + usages->size)
                        : (usage *)(void *)usages->data;
}

static usage *usage_of(gw_buf *usages, const gw_device_context *device)
{
    for (usage *u = (usage *)(void *)usages->data; u < usages_end(usages); u++)
        if (strcmp(u->device, device->name) == 0)
            return u;
    gw_buf_add(usages, &(usage){.device = device->name}, sizeof(usage));
    return usages->failed ? NULL : usages_end(usages) - 1;
}

static gw_data_path describe(const usage *u)
{
    _Static_assert((int)GW_PATH_COUNT <= GW_MAX_PATH_NAMES, "each path needs a place for its name");
    gw_data_path described = {.device = u->device, .reason = u->reason};
    for (gw_path path = 0; path < GW_PATH_COUNT; path++)
        if (u->paths >> path & 1)
            described.names[path] = gw_path_names[path];
    return described;
}

static void tell_coordinator(gw_device_paths *paths)
{
    const gw_buf *usages = &paths->usages;
    gw_buf list = {0};
    gw_codec codec = gw_writer(&list);
    for (const usage *u = (usage *)(void *)usages->data; u < usages_end(usages); u++) {
        gw_data_path described = describe(u);
        gw_code_data_path(&codec, &described);
    }
    if (!list.failed)
        gw_trainer_tell(paths->env->trainer,
                        &(gw_msg){.type = GW_MSG_DEVICES, .devices = gw_buf_bytes(&list)});
    gw_buf_free(&list);
}

void gw_paths_note(gw_device_paths *paths, const gw_device_context *device, gw_path path,
                   const char *reason)
{
    usage *u = gw_trainer_is_leaving(paths->env->trainer) ? NULL : usage_of(&paths->usages, device);
    if (!u || u->paths >> path & 1)
        return;
    if (!(u->paths >> path))
        gw_escape(u->reason, sizeof u->reason, reason);
    u->paths |= 1U << path;
    gw_data_path described = describe(u);
    gw_log(paths->env->log, GW_LOG_INFO, "device path for %s %s%s%s", u->device,
           gw_data_path_text(&described).text, *u->reason ? ": " : "", u->reason);
    tell_coordinator(paths);
}
