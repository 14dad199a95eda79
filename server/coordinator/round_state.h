/* What the coordinator keeps of the rounds, and of each site, under mode=rounds. */
#ifndef GW_SERVER_COORDINATOR_ROUND_STATE_H
#define GW_SERVER_COORDINATOR_ROUND_STATE_H

#include "common/base/clock.h"
#include "common/base/codec.h"

typedef enum { GW_SITE_IDLE, GW_SITE_SENDING, GW_SITE_WHOLE, GW_SITE_FAILED } gw_site_upload;

/* A rank under mode=rounds. An upload that is whole counts even if its process dies. */
typedef struct gw_standing {
    gw_site_upload upload; /* for the open round */
    double weight;
    bool gone;    /* it has been away for all of that round, which so does not wait for it */
    bool counted; /* in the round before */
    double counted_weight;
    uint64_t rounds; /* in which it has counted */

    /* Where its process is in the program, by which barriers.c matches its calls to the others'. */
    bool late;              /* it joined a running job, and has yet to meet them in a barrier */
    uint64_t first_counted; /* 1 + the first round that counted an upload of its own, or 0 */
    uint64_t uploaded;      /* 1 + the round of its latest upload, counted or not, or 0 */
    uint64_t barriers;      /* entered since that upload began */
} gw_standing;

typedef struct gw_round_state {
    uint64_t open;
    bool model_fixed, begun, has_closed;
    gw_time opened, since;
    uint32_t unapplied; /* engines that have yet to apply the one before, */
    gw_buf counted;     /* and its gw_counted */
} gw_round_state;

#endif
