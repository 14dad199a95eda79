/*
 * Device memory is registered when it is first used, a whole allocation at a time. A registration
 * is found by the allocation's id, never by its address alone.
 */
#include "client/device/state.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_REGISTRATIONS = 1024 };

static int measure(const gw_unit *unit, const void *address, size_t bytes, gw_extent *extent)
{
    void *before;
    int code = unit->driver->enter(unit->context, &before);
    if (code)
        return code;
    code = unit->driver->extent(address, bytes, extent);
    unit->driver->leave(before);
    return code;
}

static void drop(gw_client *client, gw_registration *registration)
{
    gw_rdma_deregister(client->rdma, &registration->region);
    gw_list_remove(&registration->link);
    registration->unit->registration_count--;
    free(registration);
}

void gw_registry_clear(gw_client *client, gw_unit *unit)
{
    for (gw_link *link; (link = gw_list_pop(&unit->registrations));)
        drop(client, GW_OWNER(link, gw_registration, link));
}

static bool outgrown(gw_client *client, const gw_registration *registration)
{
    return registration->path != GW_PATH_STAGED &&
           !gw_rdma_covers(client->rdma, &registration->region);
}

static bool stale(const gw_registration *registration)
{
    const gw_extent *then = &registration->extent;
    gw_extent now;
    return measure(registration->unit, then->base, then->bytes, &now) || now.id != then->id;
}

/* A registration can keep freed memory from the device. The least recently used come first. */
static void sweep(gw_client *client, gw_unit *unit)
{
    gw_link all;
    unit->swept = gw_clock();
    gw_list_take(&all, &unit->registrations);
    for (gw_link *link; (link = gw_list_pop(&all));) {
        gw_registration *it = GW_OWNER(link, gw_registration, link);
        bool crowded = unit->registration_count >= MAX_REGISTRATIONS;
        if (!it->users && (crowded || outgrown(client, it) || stale(it)))
            drop(client, it);
        else
            gw_list_add(&unit->registrations, link);
    }
}

static gw_registration *find(gw_client *client, gw_unit *unit, const gw_region *buffer, uint64_t id)
{
    GW_LIST_EACH (registration, &unit->registrations, gw_registration, link) {
        const gw_region *region = &registration->region;
        size_t offset = (uintptr_t)buffer->base - (uintptr_t)region->base;
        if (registration->extent.id == id && offset < region->bytes &&
            buffer->bytes <= region->bytes - offset && !(id && outgrown(client, registration)))
            return registration;
    }
    return NULL;
}

/* A whole allocation may not fit the window through which a NIC sees the device. */
static gw_registration *add(gw_client *client, gw_unit *unit, const gw_region *buffer,
                            const gw_extent *extent)
{
    gw_registration *fresh = malloc(sizeof *fresh);
    gw_error err;
    if (!fresh)
        return NULL;
    *fresh = (gw_registration){
        .unit = unit, .extent = *extent, .region = {.base = extent->base, .bytes = extent->bytes}};
    fresh->path = gw_unit_register(unit, client->rdma, &fresh->region, &err);
    if (fresh->path == GW_PATH_STAGED && buffer->bytes < extent->bytes) {
        fresh->region = (gw_region){.base = buffer->base, .bytes = buffer->bytes};
        fresh->path = gw_unit_register(unit, client->rdma, &fresh->region, &err);
    }
    snprintf(fresh->reason, sizeof fresh->reason, "%s", err.text);
    unit->registration_count++;
    return fresh;
}

/* With no ids to go by, only the promise made to gw_register() keeps a registration true. */
static gw_registration *obtain(gw_client *client, gw_loan *loan, bool promised)
{
    gw_unit *unit = loan->unit;
    const gw_region *buffer = &loan->region;
    gw_extent extent = {buffer->base, buffer->bytes, 0};
    bool has_ids = unit->driver->extent;
    int code = has_ids ? measure(unit, buffer->base, buffer->bytes, &extent) : 0;
    if (code) {
        gw_append(loan->reason, sizeof loan->reason,
                  "the driver cannot identify the buffer's allocation: %s",
                  unit->driver->explain(code).text);
        return NULL;
    }
    if (has_ids && gw_clock() - unit->swept > GW_SECOND)
        sweep(client, unit);
    gw_registration *found = find(client, unit, buffer, extent.id);
    if (!found && has_ids)
        sweep(client, unit);
    if (!found && (has_ids || promised))
        found = add(client, unit, buffer, &extent);
    if (!found)
        gw_append(loan->reason, sizeof loan->reason, "%s",
                  has_ids || promised ? "out of memory"
                                      : "the buffer was not given to gw_register()");
    return found;
}

static void borrow(gw_client *client, gw_loan *loan, bool promised)
{
    pthread_mutex_lock(&client->devices.lock);
    gw_registration *found = loan->registration = obtain(client, loan, promised);
    if (found) {
        found->users++;
        gw_list_remove(&found->link);
        gw_list_add(&loan->unit->registrations, &found->link);
        loan->path = found->path;
        memcpy(loan->region.keys, found->region.keys, sizeof loan->region.keys);
        memcpy(loan->reason, found->reason, sizeof loan->reason);
    }
    pthread_mutex_unlock(&client->devices.lock);
}

gw_status gw_registry_choose(gw_client *client, gw_loan *loan, bool managed, bool promised,
                             gw_error *err)
{
    const gw_devices *devices = &client->devices;
    bool forced = client->settings.device_path == GW_DEVICE_DIRECT;
    const char *obstacle = gw_unit_obstacle(loan->unit, &client->settings);
    loan->path = GW_PATH_STAGED;
    if (obstacle || managed)
        gw_append(loan->reason, sizeof loan->reason, "%s",
                  obstacle ? obstacle : "managed memory can migrate");
    else if (!client->rdma || (devices->other_lanes && (forced || !devices->rdma_lanes)))
        gw_append(loan->reason, sizeof loan->reason, "the transport is %s",
                  devices->other_transport);
    else
        borrow(client, loan, promised);
    if (loan->path != GW_PATH_STAGED || !forced)
        return GW_OK;
    return gw_fail(err, GW_ERR_DEVICE,
                   "device_path=direct does not work on %s: %s; device_path=auto would stage",
                   loan->unit->name, loan->reason);
}

gw_status gw_devices_register(gw_client *client, gw_region *region, gw_registration **kept)
{
    gw_loan loan = {.region = *region};
    gw_place place;
    gw_error err;
    if (gw_locate(region->base, &place, &err))
        return gw_raise(&err);
    region->on_device = place.driver;
    if (!place.driver)
        return GW_OK;
    gw_status status = gw_devices_unit(client, &place, &loan.unit, &err);
    if (!status)
        status = gw_registry_choose(client, &loan, place.managed, true, &err);
    *kept = loan.registration;
    return status ? gw_raise(&err) : GW_OK;
}

void gw_devices_unregister(gw_client *client, gw_registration *kept)
{
    pthread_mutex_lock(&client->devices.lock);
    if (!--kept->users)
        drop(client, kept);
    pthread_mutex_unlock(&client->devices.lock);
}
