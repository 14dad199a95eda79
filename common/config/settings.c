#include "common/config/settings.h"

#include <stdio.h>
#include <string.h>

#include "common/base/list.h"
#include "common/config/environment.h"
#include "common/config/settings_check.h"
#include "common/config/spec.h"

void gw_settings_init(gw_settings *settings)
{
    *settings = (gw_settings){0};
    gw_schema_defaults(&gw_settings_table, settings);
}

gw_status gw_settings_parse(gw_settings *settings, const char *text, gw_error *err)
{
    return gw_schema_parse_typed(&gw_settings_table, settings, text, &settings->given, err);
}

bool gw_settings_given(const gw_settings *settings, const char *name)
{
    return settings->given &
           gw_schema_bit(&gw_settings_table, gw_schema_find(&gw_settings_table, name));
}

void gw_setting_variable(const gw_setting *row, char out[64])
{
    snprintf(out, 64, "GW_%s", row->name);
    for (; *out; out++)
        if (*out >= 'a' && *out <= 'z')
            *out = (char)(*out - 'a' + 'A');
}

/* Sites are far away and slow, so under mode=rounds the timeouts are much longer by default. */
static void set_defaults_of_rounds(gw_settings *s)
{
    if (!gw_settings_given(s, "dead_after"))
        s->job.dead_after = 60 * GW_SECOND;
    if (!gw_settings_given(s, "lane_timeout"))
        s->job.lane_timeout = 600 * GW_SECOND;
    if (!gw_settings_given(s, "step_timeout"))
        s->job.step_timeout = GW_MAX(86400 * GW_SECOND, 2 * s->job.round_time);
    if (!gw_settings_given(s, "rejoin_wait"))
        s->job.rejoin_wait = 3600 * GW_SECOND;
    if (!gw_settings_given(s, "streams"))
        s->net.streams = 4;
    if (!gw_settings_given(s, "min_trainers"))
        s->job.min_trainers = s->job.quorum;
    if (!gw_settings_given(s, "checkpoint_every") && *s->job.checkpoint_dir)
        s->job.checkpoint_every = 1;
}

gw_status gw_settings_finish(gw_settings *settings, gw_logger *log, gw_error *err)
{
    if (gw_settings_read_environment(settings, log, err))
        return err->status;
    if (settings->job.mode == GW_MODE_ROUNDS)
        set_defaults_of_rounds(settings);
    if (gw_settings_check(settings, err))
        return err->status;
    if (*settings->net.tls_cert)
        settings->net.tls = true;
    return GW_OK;
}
