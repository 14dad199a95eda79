/*
 * gradwire: the trainer's interface.
 *
 * Every call is thread-safe, and requests on one tensor run in the order they were made. A call
 * that fails returns a status and leaves the cause in gw_last_error(). Once the job has failed,
 * every call reports its first cause. Handles do not work in a forked child.
 */
#ifndef GRADWIRE_H
#define GRADWIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "gradwire/types.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gw_client gw_client;
typedef struct gw_tensor gw_tensor;
typedef struct gw_request gw_request;

/* ---- The job ---- */

/**
 * Joins a job, and returns once every member has. `settings` reads like
 * "coordinator=node1:18600 rank=3" and overrides the GW_ variables; it may be NULL.
 * End the client with gw_close() or gw_abort(): exiting without either is a death.
 */
gw_status gw_connect(const char *settings, gw_client **client);

/**
 * This trainer's rank, from 0, and the number of ranks. Both are -1 for NULL. In a job with
 * max_trainers, the number is that, however many ranks are taken.
 */
int gw_rank(const gw_client *client);
int gw_trainers(const gw_client *client);

/**
 * Finishes the caller's requests, then waits until every trainer has reached the barrier or
 * closed. Steps go on without a trainer that waits here. If another of the initial ranks takes
 * synchronous steps meanwhile and closes without reaching the barrier, the caller may push no more.
 *
 * Under mode=rounds, a site that joined late takes part only after the first round that counts it.
 * Until then its calls return at once.
 */
gw_status gw_barrier(gw_client *client);

/**
 * A barrier that also combines up to 4096 numbers, such as a validation loss, in place. Trainers
 * that have closed or died are left out, and the others all get the same bits. It fails with
 * GW_ERR_MISMATCH if another of the initial ranks trains past it and closes. A late site that takes
 * no part yet keeps its own numbers.
 */
gw_status gw_all_reduce(gw_client *client, double *values, size_t count, gw_reduction reduction);

/**
 * Finishes the caller's requests and leaves; the others go on. Whatever it returns, it frees the
 * client with its tensors, requests and gw_alloc() memory, so no other call may be in progress.
 */
gw_status gw_close(gw_client *client);

/** Leaves as a failure, with `reason` shown to the others. Frees what gw_close() does. */
void gw_abort(gw_client *client, const char *reason);

/* ---- Tensors ---- */

/**
 * Declares a tensor, with settings such as "rule=sgd lr=0.1 momentum=0.9". Ranks may declare in
 * any order but must agree. `name` is UTF-8 of 1 to 1024 bytes, and `ndim` is at most 16.
 * The handle lives until gw_drop() or the end of the client.
 */
gw_status gw_declare(gw_client *client, const char *name, gw_dtype dtype, size_t ndim,
                     const uint64_t *shape, const char *settings, gw_tensor **tensor);

/** Offers initial values. On return, `values` holds the job's current ones. */
gw_status gw_init(gw_tensor *tensor, void *values);

/**
 * Changes hyperparameters ("lr=0.01") from the next push on. Ranks must agree in each step, except
 * under mode=async. Under mode=rounds nothing can be changed.
 */
gw_status gw_set(gw_tensor *tensor, const char *settings);

/**
 * Names the stream (a cudaStream_t, CUstream or aclrtStream) that orders the tensor's device
 * buffers; at first it is NULL, the default stream. A request waits for the work that is queued
 * there when it is made. Work that is queued after its end sees its result, on any stream.
 */
gw_status gw_set_stream(gw_tensor *tensor, void *stream);

/**
 * Writes one of the tensor's settings as text, as this trainer's next push will have it. That
 * includes what gw_set() changed before a restore, or before this process replaced another.
 */
gw_status gw_get(gw_tensor *tensor, const char *name, char *text, size_t capacity);

/** The number of steps closed in every chunk, as of the last pull. */
uint64_t gw_step(const gw_tensor *tensor);

/**
 * Frees the handle. Servers free the tensor once every trainer that declared it has dropped it,
 * and its name can then be declared anew. Fails with GW_ERR_BUSY while requests are unfinished.
 */
gw_status gw_drop(gw_tensor *tensor);

/* ---- Steps ----
 *
 * These block if `request` is NULL. Otherwise they return at once, and the buffers are borrowed
 * until gw_wait() or gw_test() reports the end. From then on nothing touches them, after a
 * failure too.
 */

/**
 * Adds weight × grad to the tensor's next step, and completes when the step is applied.
 * A NULL `grad` counts as zeros. `weight` is 0 or lies between 1e-18 and 1e18.
 * A `grad` with a NaN or infinity counts with weight zero, and fails with GW_ERR_NONFINITE.
 * GW_ERR_OVERFLOW means that an update has left one in the values or the optimizer's state.
 */
gw_status gw_push(gw_tensor *tensor, const void *grad, double weight, gw_request **request);

/** Reads the values, at least as new as the caller's last push. */
gw_status gw_pull(gw_tensor *tensor, void *values, gw_request **request);

/**
 * A pipelined push and pull; `grad` and `values` may be the same buffer. The values also arrive
 * when the push ends in GW_ERR_NONFINITE, GW_ERR_OVERFLOW, GW_ERR_LATE or GW_ERR_MISMATCH.
 */
gw_status gw_exchange(gw_tensor *tensor, const void *grad, double weight, void *values,
                      gw_request **request);

/**
 * Sets the values. An element keeps its fp32 master if it has the bits that a pull would give.
 * Between steps, one trainer calls this, and gw_barrier() then lets the others see it whole.
 *
 * While the caller has a step staged, the write belongs to that step: gw_apply() starts from it, it
 * stays after gw_discard(), and checkpoints have it once the step has closed, or under rule=average
 * at once. Of several ranks that write, the lowest stands. If the step has closed without the
 * caller, which happens to a replacement, nothing changes and the call fails with GW_ERR_LATE.
 */
gw_status gw_write(gw_tensor *tensor, const void *values, gw_request **request);

/** Waits for a request, frees it and returns its outcome. */
gw_status gw_wait(gw_request *request);

/** Never blocks. Acts as gw_wait() if it sets `*done`; otherwise returns GW_OK. */
gw_status gw_test(gw_request *request, bool *done);

/** As gw_test(), but first waits up to `seconds`, or until a signal handler has run. */
gw_status gw_wait_for(gw_request *request, double seconds, bool *done);

/**
 * Lets a language runtime interrupt the calling thread's blocking calls. They call `check` every
 * 50 ms. If it returns true, every request fails with GW_ERR_INTERRUPTED and the trainer counts as
 * lost. If that fails the job, it can still read as any survivor can. gw_wait_for() does not call
 * it. NULL ends this.
 */
void gw_set_interrupt(bool (*check)(void *context), void *context);

/* ---- Steps in two phases ----
 *
 * With clip_norm or nonfinite=skip, the calls above take a group of tensors through both phases.
 * These let the program decide instead. They block, or not, like those above, and all ranks must
 * use them alike in a step. They cannot go with quorum, mode=async or mode=rounds.
 */

/** As gw_push(), but ends once the servers hold the mean. gw_apply() or gw_discard() follows. */
gw_status gw_stage(gw_tensor *tensor, const void *grad, double weight, gw_request **request);

/**
 * The Euclidean norm of the mean gradient: the tensor's as of its last gw_stage() or
 * gw_replace_mean(), or its whole group's as of its last push. Every rank gets the same bits. A
 * mean whose norm is not finite is never applied.
 */
double gw_grad_norm(const gw_tensor *tensor);

/** Whether any rank gave a gradient, not NULL and with weight, in the tensor's last gw_stage(). */
bool gw_has_mean(const gw_tensor *tensor);

/**
 * Reads the staged mean, in the tensor's type; it is zeros if nobody gave a gradient. Any rank may
 * call this alone, and all get the same bits. It fails with GW_ERR_LATE if the step has closed
 * without the caller's decision, which happens to a replacement.
 */
gw_status gw_pull_mean(gw_tensor *tensor, void *grad, gw_request **request);

/**
 * Replaces the staged mean for all ranks, also if there was none or it was not finite. One rank
 * may call this, or several with the same bits in their first call of the step, their second and
 * so on: each chunk is taken from only one. A `grad` with a NaN or infinity is never applied, and
 * under nonfinite=error fails with GW_ERR_NONFINITE. GW_ERR_LATE is as for gw_pull_mean(), and
 * means that nothing has changed.
 */
gw_status gw_replace_mean(gw_tensor *tensor, const void *grad, gw_request **request);

/**
 * Runs the rule on scale × the staged mean, with the hyperparameters as they are now. Then pulls,
 * unless `values` is NULL.
 */
gw_status gw_apply(gw_tensor *tensor, double scale, void *values, gw_request **request);

/** Closes the staged step, and changes nothing. */
gw_status gw_discard(gw_tensor *tensor, gw_request **request);

/* ---- Sparse tables ----
 *
 * A table has a row of floats for any 64-bit id, and stores those that have been used. Its handle
 * takes the calls below, and gw_set(), gw_get(), gw_step() and gw_drop(). `ids` may repeat. `rows`
 * and `grads` hold `width` floats for each id, in host memory, and one call moves at most 1 GiB of
 * ids and floats. Calls with a `request` block, or not, like gw_push(), and borrow `ids` too.
 */

/**
 * Declares a table of rows of 1 to 16384 floats, with settings such as
 * "rule=adagrad rowwise=true lr=0.05 init=normal init_scale=0.01". It needs no gw_init().
 */
gw_status gw_declare_table(gw_client *client, const char *name, size_t width, const char *settings,
                           gw_tensor **table);

/**
 * Reads rows, with every push that the caller made before this call and none that it makes after.
 * A missing row reads as its seeded first value, and is created unless admit_after holds it back.
 * If the table is full the call fails with GW_ERR_LIMIT, but `rows` is filled all the same.
 */
gw_status gw_pull_rows(gw_tensor *table, const uint64_t *ids, size_t count, float *rows,
                       gw_request **request);

/** As gw_pull_rows(), for evaluation: it creates and changes nothing. */
gw_status gw_peek_rows(gw_tensor *table, const uint64_t *ids, size_t count, float *rows,
                       gw_request **request);

/**
 * Adds weight × grads to the table's next step, and completes when the step is applied. The step
 * gives each row that anyone named Σ weight × gradient / Σ weight, over all who pushed. With a
 * `count` of 0 the trainer takes part with no rows; if `grads` is then NULL on every trainer, the
 * optimizer does not count the step. A push with a NaN or infinity counts with weight zero, and
 * fails with GW_ERR_NONFINITE. GW_ERR_LIMIT means that some new rows did not fit; the rest counted.
 */
gw_status gw_push_rows(gw_tensor *table, const uint64_t *ids, size_t count, const float *grads,
                       double weight, gw_request **request);

/**
 * Sets rows, such as pretrained ones, whatever admit_after says, and resets their optimizer state.
 * Of a repeated id the last stands, and `count` has no limit. One trainer calls this between steps;
 * gw_barrier() then lets the others see it whole.
 */
gw_status gw_write_rows(gw_tensor *table, const uint64_t *ids, size_t count, const float *rows);

/** Counts the rows that the table stores, without those that have expired. */
gw_status gw_count_rows(gw_tensor *table, uint64_t *count);

/* ---- Rounds ----
 *
 * In a job with mode=rounds a trainer is a site, and the tensors that it has declared are its
 * model. Every site declares the same ones, all before its first push. In each round it pushes the
 * values of every tensor, not gradients, all with one weight: its number of examples. The default
 * rule, average, publishes their weighted mean. Any other takes (the round's model - that mean) as
 * its gradient. A GW_I64 tensor takes rule=average, and gets the mean rounded to a whole number.
 *
 * A push completes once it is staged. The site counts in the round if every push returns GW_OK,
 * and otherwise not at all: after GW_ERR_LATE, GW_ERR_NONFINITE or GW_ERR_STORAGE, its other pushes
 * for that round fail alike and may be left out. A pull after a push waits for the round to close,
 * and gives the current model whether or not the site counted. gw_exchange() does both; it returns
 * its push's outcome, and the values arrive after those three errors too. To block on a pull or an
 * exchange while part of the model is not pushed is GW_ERR_INVALID: start every exchange with a
 * request, and then wait.
 *
 * A round that cannot reach the job's quorum is abandoned, and nobody counts in it. Each tensor's
 * exchange or next pull then gives the unchanged model with GW_ERR_QUORUM, if the pushes succeeded.
 *
 * A site's pushes are for the round of the oldest values that it has pulled (gw_init() counts)
 * since its last upload. With no pull, they are for the round that followed that upload, or that
 * was open when the site joined. A process that replaces another and pushes for the same round
 * sends only the chunks that the servers lack or have otherwise.
 */

/** The open round, from 0, as far as this site has heard: the number that have closed. */
uint64_t gw_round(const gw_client *client);

/** A site that counted in a round. */
typedef struct gw_round_site {
    int rank;
    double weight;
} gw_round_site;

/**
 * Says who counted in the latest round to close, by rank. That is no earlier than the round of the
 * site's last pull. There are at most gw_trainers(). Fails with GW_ERR_LIMIT, with `*round` and
 * `*count` set, if they exceed `capacity`, and with GW_ERR_NO_VALUES if no round has closed since
 * the job started or was restored.
 */
gw_status gw_round_sites(gw_client *client, uint64_t *round, gw_round_site *sites, size_t capacity,
                         size_t *count);

/* ---- Optimizer state ----
 *
 * `name` is PyTorch's, such as "momentum_buffer" or "exp_avg"; docs/rules.md has those of each
 * rule, and a wrong one gets the list. "master" is the fp32 copy of the values. Each is one
 * float for each element. "step", the number of updates so far, is a single float.
 */

gw_status gw_read_state(gw_tensor *tensor, const char *name, float *values);

/** Is called between steps or while one is staged, as gw_write() is. Every element is set. */
gw_status gw_write_state(gw_tensor *tensor, const char *name, const float *values);

/* ---- Memory ----
 *
 * Any buffer works. Over RDMA, these move with no copy and other host memory through a bounce ring.
 * Over shm, a gradient in gw_alloc() memory is read in place.
 * A tensor's buffers may also be on a CUDA or Ascend device, whose context must outlive the client.
 */

/** Zeroed, page-aligned, registered memory. It lives until gw_free() or the end of the client. */
gw_status gw_alloc(gw_client *client, size_t bytes, void **buffer);
gw_status gw_free(gw_client *client, void *buffer);

/** Registers writable memory, which must stay mapped until gw_unregister() or the client ends. */
gw_status gw_register(gw_client *client, void *buffer, size_t bytes);
gw_status gw_unregister(gw_client *client, void *buffer);

/* ---- Checkpoints ---- */

/**
 * Says that an iteration ends after the requests made so far, which it does not wait for.
 * Checkpoints lie between two iterations. In a program that never calls this, an iteration ends
 * just before a tensor is pushed for the second time. One that pushes a tensor several times in an
 * iteration calls it on every rank, before the first iteration and after each.
 */
gw_status gw_end_iteration(gw_client *client);

/**
 * Saves the job under `directory`, a path on the servers' file system; NULL means the job's
 * checkpoint_dir. Any one trainer calls it between its steps. Returns once it is committed.
 */
gw_status gw_checkpoint(gw_client *client, const char *directory);

/** As gw_checkpoint(), but returns once the step is held: training goes on during the write. */
gw_status gw_checkpoint_start(gw_client *client, const char *directory, gw_request **request);

/**
 * Attaches up to 64 KiB of this rank's own state (epoch, data position), which is copied. It
 * describes the trainer after the pushes made so far, and checkpoints of that step or a later one
 * keep it.
 */
gw_status gw_attach(gw_client *client, const void *state, size_t bytes);

/**
 * Copies out the state that this rank started with: from the restored checkpoint, or from the
 * process that it replaces. `*bytes` is its size, 0 if there is none. Fails with GW_ERR_LIMIT,
 * with `*bytes` set, if that exceeds `capacity`.
 */
gw_status gw_attached(gw_client *client, void *state, size_t capacity, size_t *bytes);

/* ---- Errors ---- */

/** The calling thread's last failure, in words. Valid until that thread's next failure. */
const char *gw_last_error(void);

/** The constant's name, such as "GW_ERR_JOB". */
const char *gw_status_name(gw_status status);

/** The library's version, such as "0.1.0". */
const char *gw_version(void);

#ifdef __cplusplus
}
#endif
#endif
