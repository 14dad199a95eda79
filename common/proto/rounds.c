#include "common/proto/rounds.h"

#include <inttypes.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/config/conflicts.h"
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

gw_status gw_rounds_check_spec(const gw_settings *job, const gw_spec *spec, gw_error *err)
{
    const gw_options *options = &spec->options;
    bool rounds = options->mode == GW_MODE_ROUNDS;
    if (rounds != (job->job.mode == GW_MODE_ROUNDS))
        return gw_fail(err, GW_ERR_INVALID,
                       "mode=%s cannot go with the job's mode=%s: rounds are for a whole job, so "
                       "set the mode on its coordinator alone",
                       gw_mode_names[options->mode], gw_mode_names[job->job.mode]);
    if (gw_conflicts_check(gw_features_of_spec(spec), GW_CHECK_DECLARATION, err))
        return err->status;
    if (rounds && options->quorum != job->job.quorum)
        return gw_fail(err, GW_ERR_INVALID,
                       "under mode=rounds the job's quorum=%" PRIu64 " holds for every tensor",
                       job->job.quorum);
    return GW_OK;
}
