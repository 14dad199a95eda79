#include "tools/doctor/listen.h"

#include <stdio.h>

#include "common/os/process.h"
#include "server/runtime/server.h"

enum { ROOM_FOR_PEERS = 2 };

typedef struct listener {
    gw_process process;
    gw_server server;
    gw_task ticker;
    const gw_logger *log;
} listener;

void gw_doctor_hold_signals(void)
{
    sigset_t held;
    sigemptyset(&held);
    sigaddset(&held, SIGINT);
    sigaddset(&held, SIGTERM);
    sigprocmask(SIG_BLOCK, &held, NULL);
}

static void on_signal(gw_process *process, int number)
{
    process->loop.stopping |= number != SIGCHLD;
}

static void announce_when_serving(gw_task *task)
{
    listener *l = GW_OWNER(task, listener, ticker);
    gw_address at = gw_endpoint_address(&l->server.listener.at);
    char address[GW_ADDRESS_BYTES], for_peers[GW_ADDRESS_BYTES], word[GW_ERROR_BYTES] = "";
    if (!l->server.serving)
        return;
    gw_list_remove(&task->link);
    gw_address_format(&at, address);
    if (gw_endpoint_is_any(&l->server.listener.at))
        snprintf(at.host, sizeof at.host, "%s", l->server.session.context.identity.host);
    gw_address_format(&at, for_peers);
    gw_append_shell_word(word, sizeof word, for_peers);
    gw_log(l->log, GW_LOG_INFO,
           "listening on %s until Ctrl-C; run `gradwire doctor %s` on the other host", address,
           word);
}

static gw_settings for_an_idle_job(const gw_settings *given)
{
    gw_settings settings = *given;
    *settings.net.coordinator = *settings.job.restore = *settings.job.checkpoint_dir = '\0';
    *settings.timeline = *settings.server.etcd = *settings.server.state_dir = '\0';
    settings.job.coordinator_wait = 0;
    settings.job.servers = 1;
    settings.job.trainers = ROOM_FOR_PEERS;
    settings.job.min_trainers = settings.job.quorum = 0;
    settings.job.join_timeout = GW_SECOND * 86400 * 365;
    settings.log_level = GW_MIN(settings.log_level, (uint32_t)GW_LOG_WARNING);
    return settings;
}

gw_status gw_doctor_listen(const gw_settings *given, const gw_logger *log, gw_error *err)
{
    static listener l = {.ticker.run = announce_when_serving};
    gw_settings settings = for_an_idle_job(given);
    l.log = log;
    if (gw_process_init(&l.process, on_signal, err))
        return err->status;
    gw_status status = gw_server_start(&l.server, &l.process.loop, &settings, err);
    if (!status) {
        gw_loop_every_tick(&l.process.loop, &l.ticker);
        gw_loop_run(&l.process.loop);
        *err = l.server.outcome;
        status = err->status;
    }
    l.server.service.log.level = GW_LOG_OFF; /* there was never a job to fail */
    gw_server_destroy(&l.server);
    gw_process_destroy(&l.process);
    return status;
}
