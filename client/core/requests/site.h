/*
 * A site, which is a trainer under mode=rounds. The pushes of all its tensors make one upload,
 * which the coordinator hears of at its start and its end. This keeps the upload's state and the
 * requests that wait, and rounds.h moves those on.
 */
#ifndef GW_CLIENT_CORE_REQUESTS_SITE_H
#define GW_CLIENT_CORE_REQUESTS_SITE_H

#include "client/core/base/member.h"

typedef enum {
    GW_NO_UPLOAD,
    GW_UPLOAD_ASKED, /* UPLOAD has gone to the coordinator */
    GW_UPLOAD_SENDING,
    GW_UPLOAD_OFFERED, /* it is whole, and the coordinator has yet to say that it counts */
    GW_UPLOAD_OVER
} gw_upload_state;

typedef struct gw_site {
    /* The latest upload. */
    gw_upload_state state;
    uint64_t serial; /* counts uploads, from 1 */
    uint64_t round;
    double weight;
    size_t unsent, running; /* tensors that the engines lack, and those on their way */
    gw_error failure;
    gw_handle *last; /* the tensor whose push waits for the coordinator to accept the upload */

    uint64_t earliest; /* the first round that the next upload may be for */
    uint64_t accepted; /* the serial of the latest upload that counts */
    gw_link waiting;   /* tensors in GW_AWAITING_ROUND */
    bool changed;      /* some of them may be able to go on */
} gw_site;

typedef struct gw_site_tensor {
    gw_handle *tensor;
    gw_link waiting;
    bool to_push;      /* the running request has yet to push */
    uint64_t upload;   /* the serial of the last upload that the tensor was pushed in */
    uint64_t closed;   /* how many rounds must have closed before it is pulled */
    uint64_t pulled;   /* 1 + the round of the values pulled since the upload began, or 0 */
    gw_status outcome; /* of the push, for the pull to report */
    char *outcome_text;
} gw_site_tensor;

static inline bool gw_site_uploading(const gw_trainer *trainer)
{
    return trainer->site->state != GW_NO_UPLOAD && trainer->site->state != GW_UPLOAD_OVER;
}

/* 1 + the round of the latest upload, or 0 if there has been none. */
static inline uint64_t gw_site_rounds_uploaded(const gw_trainer *trainer)
{
    return trainer->site->serial ? trainer->site->round + 1 : 0;
}

/* These return NULL if memory ran out. free() releases the first. */
gw_site *gw_site_new(void);
gw_site_tensor *gw_site_tensor_new(gw_handle *tensor);

/* Takes NULL. */
void gw_site_tensor_free(gw_site_tensor *own);

/* Puts a tensor whose request is beginning on the waiting list. */
void gw_site_start(gw_handle *tensor);

/* Puts it back there. */
void gw_site_wait(gw_handle *tensor);

/* The tensor with that id, or NULL unless it is part of the model. Scratch tensors are not. */
gw_handle *gw_site_model_tensor(const gw_trainer *trainer, size_t id);

/*
 * Begins an upload for the round of the oldest values that the site has trained from, unless that
 * round has yet to open or the last upload is still being sent.
 */
void gw_site_try_begin_upload(gw_trainer *trainer, double weight);

/* Tells the coordinator that the engines have the whole upload, of which `last` came last. */
void gw_site_offer_upload(gw_trainer *trainer, gw_handle *last);
void gw_site_end_upload(gw_trainer *trainer);
void gw_site_fail_upload(gw_trainer *trainer, gw_status status, const char *why);

#endif
