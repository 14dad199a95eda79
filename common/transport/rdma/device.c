/* Finding a device that works, and saying why when there is none. */
#include "common/transport/rdma/device.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/config/device_names.h"
#include "common/os/fds.h"
#include "common/transport/rdma/nics.h"

/* 1 + the fork depth at which verbs were first used. A child has lost librdmacm's descriptors. */
static _Atomic unsigned first_use;

void gw_rdma_adopt_fd(int fd)
{
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    gw_fds_lock();
    gw_fds_unlock(fd);
}

gw_status gw_rdma_channel_open(struct rdma_event_channel **channel, gw_error *err)
{
    *channel = rdma_create_event_channel();
    if (!*channel)
        return gw_fail_with_fix(err, GW_ERR_TRANSPORT,
                                "load the rdma_ucm module and check the file's permissions",
                                "cannot open /dev/infiniband/rdma_cm: %s", gw_errno_text(errno));
    gw_rdma_adopt_fd((*channel)->fd);
    return GW_OK;
}

void gw_rdma_channel_close(struct rdma_event_channel *channel)
{
    gw_fd_forget(channel->fd);
    rdma_destroy_event_channel(channel);
}

static gw_status port_state(struct ibv_context *verbs, uint8_t number, struct ibv_port_attr *port,
                            gw_error *err)
{
    const char *name = ibv_get_device_name(verbs->device);
    if (ibv_query_port(verbs, number, port))
        return gw_fail(err, GW_ERR_TRANSPORT, "cannot query port %u of %s: %s", number, name,
                       gw_errno_text(errno));
    if (port->state != IBV_PORT_ACTIVE)
        return gw_fail_with_fix(err, GW_ERR_TRANSPORT, "bring its link up",
                                "port %u of %s is down (%s)", number, name,
                                ibv_port_state_str(port->state));
    return GW_OK;
}

gw_status gw_rdma_check_port(const gw_rdma *rdma, const struct rdma_cm_id *id, gw_error *err)
{
    struct ibv_port_attr port;
    if (port_state(id->verbs, id->port_num, &port, err))
        return err->status;
    if (port.max_msg_sz < rdma->settings->job.chunk_size)
        return gw_fail_with_fix(
            err, GW_ERR_LIMIT, "lower chunk_size", "%s moves at most %s at once",
            ibv_get_device_name(id->verbs->device), gw_size_text(port.max_msg_sz).text);
    return GW_OK;
}

static gw_status probe_device(struct ibv_device *device, gw_error *err)
{
    const char *name = ibv_get_device_name(device);
    if (device->transport_type != IBV_TRANSPORT_IB && device->transport_type != IBV_TRANSPORT_IWARP)
        return gw_fail(err, GW_ERR_TRANSPORT, "%s has no reliable connected queue pairs", name);
    struct ibv_context *verbs = ibv_open_device(device);
    if (!verbs)
        return gw_fail_with_fix(err, GW_ERR_TRANSPORT, "check the permissions of /dev/infiniband",
                                "cannot open %s: %s", name, gw_errno_text(errno));
    struct ibv_device_attr limits = {0};
    struct ibv_port_attr port;
    gw_status status = gw_fail(err, GW_ERR_TRANSPORT, "%s has no ports", name);
    ibv_query_device(verbs, &limits);
    for (int number = 1; number <= limits.phys_port_cnt && status; number++)
        status = port_state(verbs, (uint8_t)number, &port, err);
    ibv_close_device(verbs);
    return status;
}

static gw_status probe(const char *wanted, bool *present, gw_error *err)
{
    glob_t found;
    *present = glob("/sys/class/infiniband/*", 0, NULL, &found) == 0;
    gw_status status = GW_ERR_TRANSPORT;
    if (*present)
        gw_error_set_with_fix(
            err, status, "install ibverbs-providers and check the permissions of /dev/infiniband",
            "the kernel has %s, but libibverbs cannot use it", strrchr(found.gl_pathv[0], '/') + 1);
    else
        gw_error_set(err, status, "this host has no RDMA device");
    globfree(&found);

    struct ibv_device **devices = ibv_get_device_list(NULL);
    if (*wanted && devices && *devices)
        gw_error_set_with_fix(err, status, "'rdma link' lists its own",
                              "this host has none of rdma_devices=%s", wanted);
    for (size_t i = 0; devices && devices[i] && status; i++) {
        *present = true;
        if (gw_device_named(wanted, ibv_get_device_name(devices[i]), 0))
            status = probe_device(devices[i], err);
    }
    if (devices)
        ibv_free_device_list(devices);
    return status;
}

gw_status gw_rdma_open(const gw_settings *settings, gw_rdma **rdma, bool *present, gw_error *err)
{
    *present = true;
    if (first_use && first_use != 1 + gw_fork_depth())
        return gw_fail_with_fix(err, GW_ERR_TRANSPORT, "exec it instead",
                                "this process was forked from one that used rdma");
    if (probe(settings->net.rdma_devices, present, err))
        return err->status;
    first_use = 1 + gw_fork_depth();
    *rdma = calloc(1, sizeof **rdma);
    if (!*rdma)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    (*rdma)->settings = settings;
    (*rdma)->fork_safe = ibv_is_fork_initialized() == IBV_FORK_UNNEEDED;
    pthread_mutex_init(&(*rdma)->lock, NULL);
    if (!gw_nics_find(*rdma, err))
        return GW_OK;
    gw_rdma_close(*rdma);
    *rdma = NULL;
    return err->status;
}

void gw_rdma_close(gw_rdma *rdma)
{
    if (!rdma)
        return;
    for (uint32_t i = 0; i < rdma->device_count; i++)
        ibv_dealloc_pd(rdma->devices[i].pd);
    pthread_mutex_destroy(&rdma->lock);
    free(rdma);
}

static gw_status add_device(gw_rdma *rdma, struct ibv_context *verbs, gw_error *err)
{
    if (rdma->device_count == GW_MAX_DEVICES)
        return gw_fail(err, GW_ERR_LIMIT, "a process can use at most %d RDMA devices",
                       GW_MAX_DEVICES);
    gw_device *device = &rdma->devices[rdma->device_count];
    *device = (gw_device){.verbs = verbs,
                          .index = rdma->device_count,
                          .iwarp = verbs->device->transport_type == IBV_TRANSPORT_IWARP,
                          .name = ibv_get_device_name(verbs->device)};
    device->pd = ibv_query_device(verbs, &device->limits) ? NULL : ibv_alloc_pd(verbs);
    if (!device->pd)
        return gw_fail(err, GW_ERR_TRANSPORT, "cannot use %s: %s", device->name,
                       gw_errno_text(errno));
    gw_rdma_adopt_fd(verbs->async_fd);
    gw_fds_lock();
    gw_fds_unlock(verbs->cmd_fd); /* a child's copy would keep our queue pairs alive */
    rdma->device_count++;
    return GW_OK;
}

gw_status gw_rdma_device(gw_rdma *rdma, struct ibv_context *verbs, gw_device **device,
                         gw_error *err)
{
    pthread_mutex_lock(&rdma->lock);
    uint32_t index = 0;
    while (index < rdma->device_count && rdma->devices[index].verbs != verbs)
        index++;
    gw_status status = index < rdma->device_count ? GW_OK : add_device(rdma, verbs, err);
    *device = rdma->devices + index;
    pthread_mutex_unlock(&rdma->lock);
    return status;
}

const char *gw_rdma_why_lost(gw_rdma *rdma, const struct ibv_context *verbs)
{
    const char *why = NULL;
    pthread_mutex_lock(&rdma->lock);
    for (uint32_t i = 0; i < rdma->device_count; i++)
        if (rdma->devices[i].verbs == verbs)
            why = rdma->devices[i].lost;
    pthread_mutex_unlock(&rdma->lock);
    return why;
}
