#include "tools/launcher/standalone.h"

#include "common/os/fds.h"

enum { SPARE_FILES = 16 };

static void on_conn_request(gw_listener *listener, const gw_conn_request *request)
{
    gw_service_admit(&GW_OWNER(listener, gw_standalone, listener)->service, request);
}

static gw_status start_service(gw_standalone *s, gw_loop *loop, gw_settings *settings,
                               const char *role, gw_error *err)
{
    gw_service_config config = {loop, settings, role, NULL, gw_endpoint_address(&s->listener.at)};
    if (gw_endpoint_is_any(&s->listener.at) &&
        (*settings->server.etcd || *settings->server.state_dir)) {
        *config.address.host = '\0';
        gw_leadership_name_host(settings, &s->listener, &config.address);
    }
    return gw_service_start(&s->service, &config, err);
}

gw_status gw_standalone_start(gw_standalone *s, gw_loop *loop, gw_settings *settings,
                              const char *role, gw_error *err)
{
    s->service.log = (gw_logger){settings->log_level, "coordinator", settings->log_format};
    s->listener = (gw_listener){.loop = loop,
                                .settings = settings,
                                .log = &s->service.log,
                                .admit = on_conn_request,
                                .takes_sites = true};
    if (gw_fds_reserve(gw_rank_count(settings) + settings->job.servers + SPARE_FILES,
                       "a connection from each member", err) ||
        gw_listener_open(&s->listener, GW_DEFAULT_PORT, err) ||
        start_service(s, loop, settings, role, err) ||
        gw_monitor_start(
            &(gw_monitored){loop, settings, &s->service.log, &s->listener, &s->service, NULL},
            &s->monitor, err)) {
        gw_listener_close(&s->listener);
        s->service.log.level = GW_LOG_OFF; /* there was never a job to fail */
        gw_service_stop(&s->service);
        return err->status;
    }
    gw_listener_announce(&s->listener);
    return GW_OK;
}

void gw_standalone_stop(gw_standalone *s, gw_job_outcome *outcome)
{
    gw_monitor_stop(s->monitor);
    gw_listener_close(&s->listener);
    gw_service_stop(&s->service);
    *outcome = s->service.ending;
}
