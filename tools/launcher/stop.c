#include "tools/launcher/stop.h"

#include "common/os/process.h"

bool gw_stop_note(gw_stop *stop, int number, gw_time now)
{
    /* srun and mpirun signal every task, and each agent passes its signal on to the leader. */
    if (stop->signals && now - stop->signalled_at < GW_SIGNAL_ECHO)
        return false;
    stop->signalled_at = now;
    stop->first_signal = stop->signals++ ? stop->first_signal : number;
    stop->ctrl_c |= number == SIGINT;
    /* Schedulers repeat their signals, so only Ctrl-C gives up the grace period or the save. */
    stop->hurried |= number == SIGINT && stop->signals > 1;
    return true;
}
