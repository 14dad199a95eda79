/* The devices that a client's buffers have been on. */
#include "client/device/state.h"

static gw_conn *wrap_lane(gw_trainer *trainer, gw_conn *conn)
{
    return gw_staging_wrap(GW_OWNER(trainer, gw_client, trainer), conn);
}

void gw_devices_init(gw_client *client)
{
    gw_devices *devices = &client->devices;
    pthread_mutex_init(&devices->lock, NULL);
    gw_list_init(&devices->units);
    gw_list_init(&devices->lanes);
    gw_gate_init(devices);
    client->trainer.wrap_lane = wrap_lane;
}

void gw_devices_tick(gw_client *client)
{
    gw_staging_tick(client);
    gw_gate_tick(client);
}

void gw_devices_stop(gw_client *client)
{
    gw_gate_tick(client);
    gw_copier_stop(&client->devices.copier);
}

void gw_devices_free(gw_client *client)
{
    gw_devices *devices = &client->devices;
    for (gw_link *link; (link = gw_list_pop(&devices->units));) {
        gw_unit *unit = GW_OWNER(link, gw_unit, link);
        gw_registry_clear(client, unit);
        gw_unit_close(unit, client->rdma);
    }
    gw_buf_free(&devices->usages);
    pthread_mutex_destroy(&devices->lock);
}

static gw_unit *find_unit(gw_devices *devices, const gw_place *place)
{
    GW_LIST_EACH (unit, &devices->units, gw_unit, link)
        if (unit->driver == place->driver && unit->ordinal == place->ordinal &&
            (place->context ? unit->context == place->context : unit->retained))
            return unit;
    return NULL;
}

static gw_status add_unit(gw_client *client, const gw_place *place, gw_unit **unit, gw_error *err)
{
    gw_devices *devices = &client->devices;
    if (!devices->copier.running && gw_copier_start(&devices->copier, &client->loop, err))
        return err->status;
    gw_status status = gw_unit_open(place, &client->settings, client->rdma, unit, err);
    if (!status)
        gw_list_add(&devices->units, &(*unit)->link);
    return status;
}

gw_status gw_devices_unit(gw_client *client, const gw_place *place, gw_unit **unit, gw_error *err)
{
    pthread_mutex_lock(&client->devices.lock);
    *unit = find_unit(&client->devices, place);
    gw_status status = *unit ? GW_OK : add_unit(client, place, unit, err);
    pthread_mutex_unlock(&client->devices.lock);
    return status;
}

gw_status gw_set_stream(gw_tensor *tensor, void *stream)
{
    gw_status status = gw_check_client(tensor ? tensor->client : NULL, __func__);
    if (!status && tensor)
        tensor->stream = stream;
    return status;
}
