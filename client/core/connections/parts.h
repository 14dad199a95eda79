/*
 * A part: the chunks of one tensor that one engine owns, and what the running transfer still
 * expects of that engine.
 */
#ifndef GW_CLIENT_CORE_CONNECTIONS_PARTS_H
#define GW_CLIENT_CORE_CONNECTIONS_PARTS_H

#include "client/core/connections/lane.h"

typedef struct gw_part {
    gw_handle *tensor;
    gw_trainer_lane *lane;
    uint64_t chunk_count, first_chunk;

    gw_link link;               /* in the lane's `parts`, during a transfer */
    bool answer_due;            /* an ENTERED, a STAGED, or the DONE of a push or store */
    uint64_t values_due;        /* VALUES messages */
    uint32_t sending, arriving; /* payloads whose memory the transport is using */
} gw_part;

/* Makes the tensor's parts from the trainer's view. */
gw_status gw_handle_find_parts(gw_handle *tensor, gw_error *err);
void gw_handle_forget_parts(gw_handle *tensor);

/* Returns NULL if the lane's engine owns no chunk of the tensor. */
gw_part *gw_handle_part(const gw_handle *tensor, const gw_trainer_lane *lane);

/*
 * Takes the part off its lane, if nothing is due and the transport has let go of the request's
 * buffers. Returns true if that ends the tensor's transfer.
 */
bool gw_part_try_finish(gw_part *part);

#endif
