#include "tools/doctor/job.h"

#include "client/device/context.h"
#include "server/runtime/job_status.h"
#include "tools/doctor/peer.h"

#include <stdio.h>
#include <string.h>

static void check_device(gw_check_context *context, long long rank, const json_t *device)
{
    const char *reason = gw_text_at(device, "reason");
    bool staged = gw_lists_at(device, "paths", gw_path_names[GW_PATH_STAGED]);
    gw_find(context, staged ? GW_GRADE_NOTE : GW_GRADE_OK, NULL, "rank %lld has %s %s%s%s", rank,
            gw_text_at(device, "device"), gw_text_at(device, "path"), *reason ? ": " : "", reason);
}

/* The reasons are the trainer's own words, and are quoted whole, with any advice in them. */
static void check_trainer(gw_check_context *context, const json_t *trainer)
{
    const json_t *devices = json_object_get(trainer, "devices"), *device;
    const char *transport = gw_text_at(trainer, "transport");
    const char *reason = gw_text_at(trainer, "transport_reason");
    long long rank = json_integer_value(json_object_get(trainer, "rank"));
    size_t i;
    if (!*transport) {
        gw_find(context, GW_GRADE_NOTE, NULL, "rank %lld has no lanes yet", rank);
        return;
    }
    gw_find(context, *reason ? GW_GRADE_NOTE : GW_GRADE_OK, NULL, "rank %lld on %s%s uses %s%s%s",
            rank, gw_text_at(trainer, "host"),
            json_array_size(devices) ? "" : ", with host memory only,", transport,
            *reason ? ": " : "", reason);
    json_array_foreach (devices, i, device)
        check_device(context, rank, device);
}

/* A server with no host of its own is wherever the coordinator is. */
static void check_server(gw_check_context *context, const json_t *server)
{
    gw_address address, coordinator;
    gw_error err;
    char who[32];
    if (!gw_is_in_state(server, "live") ||
        gw_address_parse(gw_text_at(server, "address"), &address, &err) ||
        gw_address_parse(context->settings->net.coordinator, &coordinator, &err))
        return;
    if (!*address.host)
        memcpy(address.host, coordinator.host, sizeof address.host);
    snprintf(who, sizeof who, "server %lld", json_integer_value(json_object_get(server, "index")));
    gw_check_connect(context, who, &address);
}

void gw_check_job(gw_check_context *context)
{
    const json_t *trainer, *server;
    json_t *job;
    gw_error err;
    size_t i;
    if (!*context->settings->net.coordinator)
        return;
    if (gw_job_status_fetch(context->settings, &job, &err))
        gw_find(context, GW_GRADE_FAILED,
                "check the address and the token, and that the job is running", "%s", err.text);
    bool elastic = json_integer_value(json_object_get(job, "max_trainers"));
    json_array_foreach (json_object_get(job, "trainers"), i, trainer)
        if (!elastic || !gw_is_in_state(trainer, "absent"))
            check_trainer(context, trainer);
    context->check = "server";
    json_array_foreach (json_object_get(job, "servers"), i, server)
        check_server(context, server);
    json_decref(job);
}
