/* The library around the protocol core: the progress thread, and what calls share. */
#ifndef GW_CLIENT_RUNTIME_CLIENT_H
#define GW_CLIENT_RUNTIME_CLIENT_H

#include <limits.h>
#include <semaphore.h>

#include <gradwire.h>

#include "client/core/trainer.h"
#include "client/device/devices.h"
#include "common/os/timeline.h"
#include "common/transport/dial.h"

/* Memory from gw_alloc() or gw_register(). */
typedef struct gw_pinned {
    gw_region region;
    gw_registration *on_device; /* may be NULL */
    size_t users;               /* requests */
    bool allocated, lasting;
} gw_pinned;

typedef struct gw_progress {
    pthread_t thread;
    pthread_mutex_t loop_lock; /* whoever holds it runs the loop */
    sem_t recalled;
    _Atomic bool guest;        /* a caller holds the lock, or waits for it */
    _Atomic bool visited;      /* by one, since the thread last looked */
    _Atomic bool resting;      /* the thread has left the loop to callers */
    _Atomic size_t unfinished; /* requests that have reached the loop */
    gw_task stopper;
} gw_progress;

struct gw_client {
    unsigned fork_depth;
    gw_settings settings; /* the job-wide ones change only before gw_connect() returns */
    gw_logger log;
    gw_rdma *rdma; /* NULL if it is not in use */
    gw_devices devices;

    gw_shared *shared; /* what servers on this host can read; may be NULL */
    gw_progress progress;

    /* The event loop's. */
    gw_loop loop;
    gw_net_dialer dialer;
    gw_trainer trainer;
    gw_timeline *timeline;
    gw_task ticker, interrupter;
    _Atomic bool interrupted;

    pthread_mutex_t lock; /* guards the rest, and each tensor's options and users */
    gw_link tensors, requests, spare_requests;
    gw_buf pinned;         /* the regions of gw_pinned; see regions.h */
    _Atomic bool bouncing; /* has said that it could not register a buffer */
    gw_buf sites;          /* of gw_round_site: who counted in the latest round, */
    uint64_t sites_of;     /* and 1 + that round, or 0 */
};

struct gw_tensor {
    gw_handle handle;
    gw_client *client;
    gw_link link;
    gw_options options;
    gw_row_set tuned;
    gw_hyper base; /* the handle's, as of the last request's end, for other threads to read */
    void *_Atomic stream;
    uint64_t gated_in; /* the event loop's; see device/gate.c */
    size_t users;      /* requests */
};

struct gw_request {
    gw_op op;
    gw_client *client;
    gw_tensor *tensor; /* until it ends */
    gw_pinned *pinned[2];
    gw_loans *loans; /* NULL unless a buffer is on a device */
    gw_link link, gated;
    gw_task task;
    sem_t ended;
    sem_t *held; /* gw_checkpoint_start() waits here */
};

/* errors.c: these set gw_last_error() */
gw_status gw_raise(const gw_error *err);
void gw_set_last_error(const char *format, ...) GW_PRINTF(1, 2);
#define gw_refuse(status, ...) (gw_set_last_error(__VA_ARGS__), (status))

/* Refuses NULL, and use in a forked child, before anything of the client's is touched. */
gw_status gw_check_client(const gw_client *client, const char *call);

/* client.c: the halves of gw_close(). Between them, the Python package collects its requests. */
gw_status gw_client_leave(gw_client *client, gw_op_kind kind, const char *reason);
void gw_client_stop(gw_client *client);

/*
 * client.c: for optimizers that run on the trainers. While `what` is not NULL, this trainer has
 * state of that name which the servers lack, and no checkpoint is whole. The first call that names
 * some must come before the first step that leaves any.
 */
gw_status gw_set_unsaved(gw_client *client, const char *what);
/* Whether a checkpoint would be cut at the end of this iteration, were nothing unsaved. */
gw_status gw_save_wanted(gw_client *client, bool *wanted);

/* progress.c */
gw_status gw_progress_start(gw_client *client, gw_error *err);
void gw_progress_stop(gw_client *client);
void gw_progress_post(gw_client *client, gw_task *task);
/* Submits the request, and may run the loop for a short while in this thread. */
void gw_progress_lend_thread(gw_request *request);
/* False when the time is up, or a signal handler has run. */
bool gw_semaphore_wait(sem_t *semaphore, gw_time patience);

/* requests.c */
gw_request *gw_request_new(gw_client *client, gw_op_kind kind,
                           gw_tensor *tensor); /* NULL: reported */
void gw_request_post(gw_request *request);
gw_status gw_request_end(gw_request *request, uint64_t *number);
/* Posts the request. Blocks until it ends if `out` is NULL, and otherwise hands it over. */
gw_status gw_request_run(gw_request *request, gw_request **out);
void gw_requests_free(gw_client *client);
/* Waits for a semaphore that the progress thread posts. */
void gw_client_await(gw_client *client, sem_t *semaphore);

/* memory.c. The caller holds the lock for the first. */
gw_span gw_memory_borrow(gw_client *client, const void *data, size_t bytes, gw_pinned **borrowed);
void gw_memory_free(gw_client *client);
/* As gw_alloc(), but what has not been freed when the client ends is left for gw_pages_unmap(). */
gw_status gw_alloc_lasting(gw_client *client, size_t bytes, void **buffer);

/* rounds.c */
void gw_note_round(gw_trainer *trainer, uint64_t round, gw_bytes counted);
/* Refuses a request that does not go with mode=rounds. */
gw_status gw_check_round_move(const gw_tensor *tensor, const char *call, gw_op_kind kind,
                              bool has_values);

/* tracing.c: requests in the timeline, on the progress thread */
void gw_trace_begin(const gw_request *request);
void gw_trace_end(const gw_request *request);

/* tensors.c */
gw_status gw_tensor_declare(gw_client *client, gw_spec spec, const char *settings,
                            gw_tensor **tensor);
void gw_tensor_free(gw_tensor *tensor);
gw_status gw_check_weight(const gw_tensor *tensor, const char *call, double weight);

#endif
