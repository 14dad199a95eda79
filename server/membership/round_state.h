/* What the coordinator keeps of the rounds, and of each site, under mode=rounds. */
#ifndef GW_SERVER_MEMBERSHIP_ROUND_STATE_H
#define GW_SERVER_MEMBERSHIP_ROUND_STATE_H

#include "common/clock.h"
#include "common/codec.h"

typedef enum { GW_SITE_IDLE, GW_SITE_SENDING, GW_SITE_WHOLE, GW_SITE_FAILED } gw_site_upload;

/* A rank under mode=rounds. An upload that is whole counts even if its process dies. */
typedef struct gw_standing {
    gw_site_upload upload; /* for the open round */
    double weight;
    bool gone;    /* it has been away for all of that round, which so does not wait for it */
    bool counted; /* in the round before */
    double counted_weight;
    uint64_t rounds; /* in which it has counted */
} gw_standing;

typedef struct gw_round_state {
    uint64_t open;
    bool model_fixed, begun, has_closed;
    gw_time opened, since;
    uint32_t unapplied; /* engines that have yet to apply the one before, */
    gw_buf counted;     /* and its gw_counted */
} gw_round_state;

#endif
