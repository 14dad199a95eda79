/* The paths from a trainer's NICs to an engine: the state of each, and which have failed lately. */
#include "common/transport/rdma/paths.h"

#include <stdio.h>

#include "common/transport/rdma/nics.h"

/* Longer than a dial, and shorter than a lane's wait before it tries for a better connection. */
#define FAILURE_MEMORY (20 * GW_SECOND)

typedef struct failure {
    gw_time at;
    const gw_nic *nic;
    gw_endpoint to;
} failure;

typedef struct target {
    gw_endpoint at;
    bool down;
} target;

static void forget_old_failures(gw_rdma_iface *iface)
{
    for (const failure *f;
         (f = gw_fifo_at(&iface->failures, 0)) && iface->loop->now - f->at > FAILURE_MEMORY;)
        gw_fifo_drop(&iface->failures, sizeof *f);
}

void gw_path_note_failure(gw_rdma_lane *lane)
{
    gw_rdma_iface *iface = lane->iface;
    failure f = {iface->loop->now, lane->path.nic, lane->path.to};
    forget_old_failures(iface);
    gw_buf_add(&iface->failures.buf, &f, sizeof f);
}

static void recall_failures(const gw_rdma_iface *iface, const gw_endpoint *to, gw_path_facts *path)
{
    const failure *f;
    for (size_t at = 0; (f = gw_fifo_at(&iface->failures, at)); at += sizeof *f) {
        bool near_end = f->nic == &iface->rdma->nics[path->nic];
        bool far_end =
            f->to.length == to->length && !memcmp(&f->to.storage, &to->storage, to->length);
        path->suspect |= near_end || far_end;
        if (near_end && far_end)
            path->failed_at = f->at;
    }
}

/*
 * Reads an offer: addresses with spaces between them, where one whose port is down starts with '!'.
 */
static gw_status read_offer(const char *text, target *targets, uint32_t *count, gw_error *err)
{
    for (*count = 0; *text && *count < GW_MAX_RAILS; ++*count) {
        char word[GW_ADDRESS_BYTES];
        gw_address address;
        size_t length = strcspn(text, " "), one = 1;
        target *t = &targets[*count];
        snprintf(word, sizeof word, "%.*s", (int)length, text);
        text += length + (text[length] == ' ');
        t->down = *word == '!';
        if (gw_address_parse(word + t->down, &address, err) ||
            gw_address_resolve(&address, &t->at, &one, err))
            return err->status;
    }
    return GW_OK;
}

/* The facts that all paths from NIC `index` share. Sets `err` if the NIC cannot be used. */
static gw_path_facts start_at(gw_rdma_iface *iface, uint32_t index, gw_error *err)
{
    const gw_nic *nic = &iface->rdma->nics[index];
    gw_path_facts path = {.nic = index,
                          .down = gw_nic_check(iface->rdma, nic, err) != GW_OK,
                          .gbps = nic->facts.gbps,
                          .distance =
                              gw_distance_between(&iface->rdma->anchor, &nic->facts.locality)};
    GW_LIST_EACH (lane, &iface->lanes, gw_rdma_lane, in_iface)
        path.lanes += lane->path.nic == nic;
    return path;
}

/*
 * Lists every pair of a NIC and a target. Leaves in `err` the reason to report if none can be
 * tried.
 */
static size_t list_paths(gw_rdma_iface *iface, const target *targets, uint32_t target_count,
                         gw_path_facts *paths, gw_error *err)
{
    size_t count = 0;
    uint32_t lost = 0;
    for (uint32_t i = 0; i < iface->rdma->nic_count; i++) {
        const gw_origin *origin = &iface->rdma->nics[i].origin;
        gw_error trouble = {0};
        gw_path_facts start = start_at(iface, i, &trouble);
        lost += trouble.status == GW_ERR_LIMIT;
        for (uint32_t j = 0; j < target_count; j++) {
            const gw_endpoint *to = &targets[j].at;
            if (origin->at.storage.ss_family != to->storage.ss_family)
                continue;
            gw_path_facts *path = &paths[count++];
            *path = start;
            path->address = j;
            path->down |= targets[j].down;
            path->routed = gw_origin_reaches(origin, to);
            recall_failures(iface, to, path);
            if (start.down)
                gw_error_set(err, GW_ERR_TRANSPORT, "%s", trouble.text);
            else if (targets[j].down && path->routed)
                gw_error_set(err, GW_ERR_TRANSPORT, "the server's port at %s is down",
                             gw_endpoint_address(to).host);
        }
    }
    if (lost == iface->rdma->nic_count)
        err->status = GW_ERR_LIMIT;
    return count;
}

gw_status gw_rdma_find_path(gw_rdma_iface *iface, const char *addresses, gw_rdma_path *found,
                            gw_error *err)
{
    target targets[GW_MAX_RAILS];
    gw_path_facts paths[GW_MAX_NICS * GW_MAX_RAILS];
    uint32_t target_count;
    *found = (gw_rdma_path){0};
    if (*iface->retired)
        return gw_fail(err, GW_ERR_LIMIT, "%s", iface->retired);
    if (read_offer(addresses, targets, &target_count, err))
        return err->status;
    if (iface->failures.buf.failed)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory for a lane");
    forget_old_failures(iface);
    gw_error_set(err, GW_ERR_TRANSPORT, "no RDMA device has a route to %s", addresses);
    gw_path_choice choice =
        gw_choose_path(paths, list_paths(iface, targets, target_count, paths, err),
                       (uint32_t)iface->rdma->settings->rank);
    if (!choice.path)
        return err->status;
    *found = (gw_rdma_path){&iface->rdma->nics[choice.path->nic], targets[choice.path->address].at,
                            choice.on_fallback, choice.fresh};
    return GW_OK;
}
