#include "common/proto/rounds.h"

#include <inttypes.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/base/list.h"
#include "common/config/options.h"

void gw_code_counted(gw_codec *codec, gw_counted *counted)
{
    GW_CODE(codec, counted->rank);
    GW_CODE(codec, counted->weight);
}

uint64_t gw_chunk_checksum(const void *data, size_t bytes)
{
    return XXH3_64bits(data, bytes);
}

/* ---- Settings ---- */

static void suit_sites(gw_settings *s)
{
    if (!gw_settings_given(s, "dead_after"))
        s->dead_after = 60 * GW_SECOND;
    if (!gw_settings_given(s, "lane_timeout"))
        s->lane_timeout = 600 * GW_SECOND;
    if (!gw_settings_given(s, "step_timeout"))
        s->step_timeout = GW_MAX(86400 * GW_SECOND, 2 * s->round_time);
    if (!gw_settings_given(s, "rejoin_wait"))
        s->rejoin_wait = 3600 * GW_SECOND;
    if (!gw_settings_given(s, "streams"))
        s->streams = 4;
    if (!gw_settings_given(s, "min_trainers"))
        s->min_trainers = s->quorum;
    if (!gw_settings_given(s, "checkpoint_every") && *s->checkpoint_dir)
        s->checkpoint_every = 1;
}

/* Only a process that was told the job's size can be taken to know its mode. */
gw_status gw_rounds_settle(gw_settings *s, gw_error *err)
{
    static const char *const own[] = {"round_time", "staging_dir", "window"};
    bool rounds = s->mode == GW_MODE_ROUNDS;
    if (rounds)
        suit_sites(s);
    if (!s->servers || !s->trainers)
        return GW_OK;
    for (size_t i = 0; !rounds && i < GW_LENGTH(own); i++)
        if (gw_settings_given(s, own[i]))
            return gw_fail(err, GW_ERR_INVALID, "%s is for mode=rounds", own[i]);
    if (!s->quorum && gw_settings_given(s, "round_time"))
        return gw_fail(err, GW_ERR_INVALID,
                       "round_time needs quorum=N: without one, a round waits for every site");
    return GW_OK;
}

/* ---- Declarations ---- */

static const char *misfit(const gw_options *options)
{
    if (options->hyper.clip_norm > 0)
        return "clip_norm";
    if (*options->group)
        return "group";
    if (options->nonfinite == GW_NONFINITE_SKIP)
        return "nonfinite=skip";
    return options->wire ? "wire" : NULL;
}

gw_status gw_rounds_check_spec(const gw_settings *job, const gw_spec *spec, gw_error *err)
{
    const gw_options *options = &spec->options;
    bool rounds = options->mode == GW_MODE_ROUNDS;
    if (rounds != (job->mode == GW_MODE_ROUNDS))
        return gw_fail(err, GW_ERR_INVALID,
                       "mode=%s cannot go with the job's mode=%s: rounds are for a whole job, so "
                       "set the mode on its coordinator alone",
                       gw_mode_names[options->mode], gw_mode_names[job->mode]);
    if (!rounds && (options->compress || spec->dtype == GW_I64))
        return gw_fail(err, GW_ERR_INVALID, "%s is for mode=rounds",
                       options->compress ? "compress" : "the type GW_I64");
    if (!rounds)
        return GW_OK;
    if (misfit(options))
        return gw_fail(err, GW_ERR_INVALID, "%s cannot go with mode=rounds", misfit(options));
    if (options->quorum != job->quorum)
        return gw_fail(err, GW_ERR_INVALID,
                       "under mode=rounds the job's quorum=%" PRIu64 " holds for every tensor",
                       job->quorum);
    if (options->compress && (spec->dtype == GW_I64 || options->nonfinite == GW_NONFINITE_PASS))
        return gw_fail(err, GW_ERR_INVALID, "compress cannot go with %s",
                       spec->dtype == GW_I64 ? "the type GW_I64" : "nonfinite=pass");
    return GW_OK;
}
