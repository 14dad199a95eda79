/* `gradwire doctor`: what the trainers of a running job got, and what this host would get. */
#include "tools/doctor/doctor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/transport/query.h"
#include "tools/cli/status_text.h"

static const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static void check_trainer(gw_check_context *context, const json_t *trainer)
{
    const json_t *devices = json_object_get(trainer, "devices"), *device;
    const char *transport = text_of(trainer, "transport"),
               *why = text_of(trainer, "transport_reason");
    long long rank = json_integer_value(json_object_get(trainer, "rank"));
    char prefix[512];
    size_t i;
    if (!*transport) {
        gw_find(context, GW_GRADE_NOTE, NULL, "rank %lld has no lanes yet", rank);
        return;
    }
    snprintf(prefix, sizeof prefix, "rank %lld on %s%s uses %s%s", rank, text_of(trainer, "host"),
             json_array_size(devices) ? "" : ", with host memory only,", transport,
             *why ? ": " : "");
    gw_find_error(context, *why ? GW_GRADE_NOTE : GW_GRADE_OK, prefix, why);
    json_array_foreach (devices, i, device) {
        const char *path = text_of(device, "path"), *reason = text_of(device, "reason");
        snprintf(prefix, sizeof prefix, "rank %lld has %s %s%s", rank, text_of(device, "device"),
                 path, *reason ? ": " : "");
        gw_find_error(context, strstr(path, "staged") ? GW_GRADE_NOTE : GW_GRADE_OK, prefix,
                      reason);
    }
}

/* A server with no host of its own is wherever the coordinator is. */
static void check_server(gw_check_context *context, const json_t *server)
{
    gw_address address, coordinator;
    gw_error err;
    char who[32];
    if (!gw_is_in_state(server, "live") ||
        gw_address_parse(text_of(server, "address"), &address, &err) ||
        gw_address_parse(context->settings->coordinator, &coordinator, &err))
        return;
    if (!*address.host)
        memcpy(address.host, coordinator.host, sizeof address.host);
    snprintf(who, sizeof who, "server %lld", json_integer_value(json_object_get(server, "index")));
    gw_check_connect(context, who, &address);
}

void gw_check_job(gw_check_context *context)
{
    const json_t *trainer, *server;
    char *answer = NULL;
    gw_error err = {GW_ERR_TRANSPORT, ""};
    size_t i;
    if (!*context->settings->coordinator)
        return;
    gw_inquire(context->settings, &(gw_msg){.type = GW_MSG_STATUS}, &answer, &err);
    json_t *job = answer ? json_loads(answer, 0, NULL) : NULL;
    if (!job)
        gw_find(context, GW_GRADE_FAILED,
                "check the address and the token, and that the job is running", "%s",
                answer ? "the coordinator's answer is not JSON" : err.text);
    bool elastic = json_integer_value(json_object_get(job, "max_trainers"));
    json_array_foreach (json_object_get(job, "trainers"), i, trainer)
        if (!elastic || !gw_is_in_state(trainer, "absent"))
            check_trainer(context, trainer);
    context->check = "server";
    json_array_foreach (json_object_get(job, "servers"), i, server)
        check_server(context, server);
    json_decref(job);
    free(answer);
}
