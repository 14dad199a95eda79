#include "client/core/connections/transports.h"

#include <stdio.h>
#include <stdlib.h>

struct gw_transports {
    gw_error no_shm;
    gw_words names;              /* as last announced */
    char reason[GW_ERROR_BYTES]; /* for tcp, or else the rdma devices; as last announced */
};

gw_transports *gw_transports_new(void)
{
    return calloc(1, sizeof(gw_transports));
}

gw_error *gw_transports_shm_failure(gw_trainer *t)
{
    return &t->transports->no_shm;
}

void gw_transports_note_tcp(gw_trainer_lane *lane, gw_status status, const char *what,
                            const char *why)
{
    gw_error *kept = &lane->trainer->why_tcp;
    if (!*kept->text || (status && !kept->status))
        gw_error_set(kept, status, "server %u: %s%s", lane->server, what, why);
}

void gw_transports_note_path(gw_trainer_lane *lane)
{
    char path[sizeof lane->path];
    snprintf(path, sizeof path, "%s to %s", lane->conn->device, lane->conn->peer.host);
    if (*lane->path && strcmp(path, lane->path) != 0)
        gw_log(lane->trainer->session.context.log, lane->upgrading ? GW_LOG_INFO : GW_LOG_WARNING,
               "the lane to engine %u of server %u now goes from %s, not from %s: %s", lane->engine,
               lane->server, path, lane->path,
               lane->upgrading ? "that path works again" : lane->rdma_trouble);
    memcpy(lane->path, path, sizeof path);
}

/* Some lane's connection whose capabilities, among those in `mask`, are `wanted`; or NULL. */
static const gw_conn *find_conn(const gw_trainer *t, uint32_t mask, uint32_t wanted)
{
    for (const gw_trainer_lane *lane = t->lanes; lane < gw_lanes_end(t); lane++)
        if (lane->conn && (lane->conn->ops->capabilities & mask) == wanted)
            return lane->conn;
    return NULL;
}

/* Appends the names of the lanes' rdma devices, each once. */
static void name_devices(const gw_trainer *t, char *text, size_t room)
{
    const char *separator = "";
    for (const gw_trainer_lane *lane = t->lanes; lane < gw_lanes_end(t); lane++) {
        const char *device = lane->conn ? lane->conn->device : NULL;
        const gw_trainer_lane *first = t->lanes;
        while (device && (!first->conn || first->conn->device != device))
            first++;
        if (device && first == lane) {
            gw_append(text, room, "%s%s", separator, device);
            separator = ", ";
        }
    }
}

static void announce(gw_trainer *t, const gw_data_path *path, bool falls_back)
{
    gw_transports *last = t->transports;
    gw_words names = gw_data_path_text(path);
    bool same_reason = strcmp(path->reason, last->reason) == 0;
    if (same_reason && strcmp(names.text, last->names.text) == 0)
        return;
    /* Further lanes that fall back for the same reason are no news. */
    gw_log_level level = falls_back && same_reason         ? GW_LOG_DEBUG
                         : falls_back && t->why_tcp.status ? GW_LOG_WARNING
                                                           : GW_LOG_INFO;
    gw_log(t->session.context.log, level, "using %s%s%s", names.text, *path->reason ? ": " : "",
           path->reason);
    last->names = names;
    snprintf(last->reason, sizeof last->reason, "%s", path->reason);
    gw_trainer_tell(t, &(gw_msg){.type = GW_MSG_TRANSPORT, .transport.path = *path});
}

void gw_transports_announce(gw_trainer *t)
{
    const gw_conn *local = find_conn(t, GW_CAP_SAME_HOST, GW_CAP_SAME_HOST);
    const gw_conn *fast =
        find_conn(t, GW_CAP_SAME_HOST | GW_CAP_KERNEL_BYPASS, GW_CAP_KERNEL_BYPASS);
    const gw_conn *slow = find_conn(t, GW_CAP_KERNEL_BYPASS, 0);
    gw_error *no_shm = &t->transports->no_shm;
    if (no_shm->status)
        gw_log(t->session.context.log, GW_LOG_WARNING,
               "cannot use shm with a server on this host: %s", no_shm->text);
    no_shm->status = GW_OK;
    if (!slow && fast)
        gw_error_set(&t->why_tcp, GW_OK, "%s", "");

    char devices[GW_ERROR_BYTES] = "";
    name_devices(t, devices, sizeof devices);
    bool falls_back = slow && *t->why_tcp.text;
    gw_data_path path = {.names = {local ? local->ops->name : NULL, fast ? fast->ops->name : NULL,
                                   slow ? slow->ops->name : NULL},
                         .reason = falls_back ? t->why_tcp.text : devices};
    announce(t, &path, falls_back);
}
