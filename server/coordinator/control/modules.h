/*
 * The coordinator's modules, from the bottom up. Each holds pointers to the lower ones that it
 * uses, and nothing below control/ can see this whole. It is for the code that spans modules:
 * reactions to events in control/, the stored state in log/, and the report in status/.
 */
#ifndef GW_SERVER_COORDINATOR_CONTROL_MODULES_H
#define GW_SERVER_COORDINATOR_CONTROL_MODULES_H

#include "server/coordinator/control/deadlines.h"
#include "server/coordinator/control/departures.h"
#include "server/coordinator/control/gauges.h"
#include "server/coordinator/control/recovery.h"
#include "server/coordinator/control/servers.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/members/callers.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/snapshot/attachments.h"
#include "server/coordinator/snapshot/contents.h"
#include "server/coordinator/snapshot/iterations.h"
#include "server/coordinator/snapshot/queue.h"
#include "server/coordinator/snapshot/saver.h"
#include "server/coordinator/snapshot/unsaved.h"
#include "server/coordinator/sync/barriers.h"
#include "server/coordinator/sync/rounds.h"
#include "server/coordinator/tensors/catalog.h"

typedef struct gw_coordinator gw_coordinator;

struct gw_coordinator {
    gw_job job;

    gw_callers callers;
    gw_members members;

    gw_catalog catalog;

    gw_barriers barriers;
    gw_round_state rounds;

    gw_contents contents;
    gw_attachments attachments;
    gw_iteration_ends ends;
    gw_unsaved_state unsaved;
    gw_save_queue queue;
    gw_saver saver;

    gw_gauges gauges;
    gw_moves moves;
    gw_pause pause;
    gw_deadlines deadlines;
    gw_recovery recovery;

    struct gw_journal *journal;
};

#endif
