#include "server/engine/modes/sync/agreement.h"

#include <stdlib.h>
#include <string.h>

void gw_step_conflict(gw_shard *shard, uint32_t first, const char *first_has, uint32_t rank,
                      const char *it_has)
{
    char text[GW_ERROR_BYTES] = "";
    if (shard->sync->conflicted)
        return;
    gw_append(text, sizeof text, "rank %u has %s and rank %u has %s", first, first_has, rank,
              it_has);
    free(shard->sync->conflict);
    shard->sync->conflict = strdup(text);
    shard->sync->conflicted = true;
}

static void compare(gw_shard *shard, uint32_t rank, const gw_hyper *hyper)
{
    if (gw_hyper_equal(hyper, &shard->options.hyper))
        return;
    gw_options theirs = shard->options;
    theirs.hyper = *hyper;
    gw_row_set differing = gw_options_diff(&shard->options, &theirs);
    char first[GW_OPTIONS_TEXT], second[GW_OPTIONS_TEXT];
    gw_options_list(&shard->options, differing, first, sizeof first);
    gw_options_list(&theirs, differing, second, sizeof second);
    gw_step_conflict(shard, shard->sync->hyper_rank, first, rank, second);
}

void gw_step_offer_hyper(gw_shard *shard, uint32_t rank, gw_precedence precedence,
                         const gw_hyper *hyper)
{
    if (precedence == GW_PRECEDENCE_IN_STEP && shard->sync->precedence == GW_PRECEDENCE_IN_STEP) {
        compare(shard, rank, hyper);
    } else if (!shard->sync->hyper_fixed &&
               (precedence > shard->sync->precedence ||
                (precedence == shard->sync->precedence && rank <= shard->sync->hyper_rank))) {
        shard->options.hyper = *hyper;
        shard->sync->precedence = precedence;
        shard->sync->hyper_rank = rank;
    }
}
