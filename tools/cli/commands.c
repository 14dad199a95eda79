#include "tools/cli/commands.h"

#include "perf/fabric/command.h"
#include "perf/kernels/kernels.h"
#include "perf/recovery/recovery.h"
#include "perf/step/command.h"
#include "tools/cli/checkpoint_files.h"
#include "tools/cli/checkpoint_save.h"
#include "tools/cli/coordinator.h"
#include "tools/cli/scale.h"
#include "tools/cli/server.h"
#include "tools/cli/settings.h"
#include "tools/cli/status.h"
#include "tools/cli/token.h"
#include "tools/doctor/doctor.h"
#include "tools/launcher/run.h"

const gw_command *const gw_commands[] = {
    &gw_cmd_run,
    &gw_cmd_server,
    &gw_cmd_coordinator,
    &gw_cmd_status,
    &gw_cmd_scale,
    &gw_cmd_doctor,
    &gw_cmd_checkpoint_save,
    &gw_cmd_checkpoint_inspect,
    &gw_cmd_checkpoint_verify,
    &gw_cmd_checkpoint_export,
    &gw_cmd_token_issue,
    &gw_cmd_token_withdraw,
    &gw_cmd_perf_push_bw,
    &gw_cmd_perf_pull_bw,
    &gw_cmd_perf_push_lat,
    &gw_cmd_perf_pull_lat,
    &gw_cmd_perf_step,
    &gw_cmd_perf_recovery,
    &gw_cmd_perf_kernels,
    &gw_cmd_settings,
    NULL,
};
