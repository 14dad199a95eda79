/* A trainer under mode=rounds. trainer.h includes this, for its state. */
#ifndef GW_CLIENT_CORE_SITE_H
#define GW_CLIENT_CORE_SITE_H

#include <stdatomic.h>

#include "common/base/list.h"
#include "common/proto/wire.h"

typedef enum {
    GW_NO_UPLOAD,
    GW_UPLOAD_ASKED, /* of the coordinator */
    GW_UPLOAD_SENDING,
    GW_UPLOAD_OFFERED, /* it is whole, and the coordinator has yet to say that it counts */
    GW_UPLOAD_OVER
} gw_site_stage;

/* The site's latest upload: its whole model, for one round. */
typedef struct gw_site_state {
    gw_site_stage stage;
    uint64_t serial, round;
    double weight;
    size_t unstaged, running; /* tensors */
    gw_error failure;
    struct gw_handle *last; /* whose push ends with the coordinator's word */

    uint64_t earliest; /* round of the next upload */
    uint64_t accepted; /* the serial of the latest upload that counts */
    gw_link waiting;   /* tensors */
    bool changed;      /* some of them may be able to go on */
} gw_site_state;

/* Under compress=int8: what the next delta is taken from, or what the last one left out. */
typedef struct gw_feedback {
    float *numbers;
    bool is_residual;
    uint64_t round; /* of a reference */
} gw_feedback;

/* A tensor's part in that. */
typedef struct gw_site_tensor {
    _Atomic uint32_t pushes_made; /* unfinished; a caller may count its own before it arrives */
    gw_link waiting;
    bool to_push;      /* the running request has yet to push */
    uint64_t upload;   /* the serial of the last that it was pushed in, */
    uint64_t closed;   /* and the number of rounds that a pull must wait for */
    uint64_t pulled;   /* 1 + the round of the values pulled since the upload began, or 0 */
    gw_status outcome; /* of the running exchange's push */
    char *outcome_text;
    gw_feedback feedback;
} gw_site_tensor;

#endif
