#include "common/config/settings_check.h"

#include <inttypes.h>

#include "common/base/list.h"
#include "common/config/conflicts.h"
#include "common/config/device_names.h"
#include "common/os/net.h"
#include "common/os/subnet.h"

#define DEFAULT_COORDINATOR_WAIT (60 * GW_SECOND)

static gw_status check_address(const char *name, const char *text, gw_error *err)
{
    gw_address address;
    if (!*text || !gw_address_parse(text, &address, err))
        return GW_OK;
    return gw_fail(err, GW_ERR_INVALID, "%s: %s", name, err->text);
}

static gw_status check_devices(const char *list, gw_error *err)
{
    gw_device_name name;
    for (const char *rest = list; *rest;)
        if (!gw_device_name_next(&rest, &name))
            return gw_fail(err, GW_ERR_INVALID,
                           "rdma_devices=%s is not a list such as mlx5_0,mlx5_1:2", list);
    return GW_OK;
}

static gw_status check_network(const gw_settings *s, gw_error *err)
{
    if (!gw_subnets_valid(s->net.rdma_subnets))
        return gw_fail(err, GW_ERR_INVALID,
                       "rdma_subnets=%s is not a list such as 10.1.0.0/16,fd00::/64",
                       s->net.rdma_subnets);
    if (check_devices(s->net.rdma_devices, err) ||
        check_address("coordinator", s->net.coordinator, err) ||
        check_address("advertise", s->net.advertise, err))
        return err->status;
    return check_address("listen", s->net.listen, err);
}

static gw_status check_numbers(const gw_settings *s, gw_error *err)
{
    if (s->job.trainers && GW_MAX(s->job.min_trainers, s->job.quorum) > s->job.trainers)
        return gw_fail(err, GW_ERR_INVALID, "%s cannot be more than trainers=%" PRIu64,
                       s->job.quorum > s->job.trainers ? "quorum" : "min_trainers",
                       s->job.trainers);
    if (s->job.max_trainers && s->job.max_trainers < s->job.trainers)
        return gw_fail(err, GW_ERR_INVALID, "max_trainers cannot be less than trainers=%" PRIu64,
                       s->job.trainers);
    if (s->job.chunk_size % 64)
        return gw_fail(err, GW_ERR_INVALID, "chunk_size must be a multiple of 64 bytes");
    return GW_OK;
}

gw_status gw_settings_check(const gw_settings *s, gw_error *err)
{
    /* A member that was not told the job's size learns its mode only when it joins. */
    uint32_t times =
        GW_CHECK_PROCESS | (s->job.servers && s->job.trainers ? GW_CHECK_WHOLE_JOB : 0);
    if ((*s->net.tls_cert || *s->net.tls_key || *s->net.tls_ca) &&
        (!*s->net.tls_cert || !*s->net.tls_ca))
        return gw_fail(err, GW_ERR_INVALID, "TLS with certificates needs both tls_cert and tls_ca");
    if (check_numbers(s, err) || gw_conflicts_check(gw_features_of_job(s), times, err))
        return err->status;
    return check_network(s, err);
}

gw_status gw_settings_finish_coordinator(gw_settings *s, bool in_server, gw_error *err)
{
    if (gw_conflicts_check(gw_features_of_job(s), GW_CHECK_WHOLE_JOB | GW_CHECK_COORDINATOR, err))
        return err->status;
    if (!*s->server.etcd && !*s->server.state_dir)
        return GW_OK;
    if (*s->server.state_dir && in_server)
        return gw_fail(err, GW_ERR_INVALID,
                       "state_dir is for `gradwire coordinator`, since a server that is restarted "
                       "has lost its values; use that, or etcd");
    if (gw_settings_given(s, "coordinator_wait") && s->job.coordinator_wait < 2 * s->job.dead_after)
        return gw_fail(err, GW_ERR_INVALID,
                       "coordinator_wait must be at least twice dead_after=%gs",
                       gw_seconds(s->job.dead_after));
    if (!s->job.coordinator_wait)
        s->job.coordinator_wait = GW_MAX(DEFAULT_COORDINATOR_WAIT, 2 * s->job.dead_after);
    return GW_OK;
}
