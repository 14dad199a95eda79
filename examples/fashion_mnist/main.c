/*
 * Trains a multi-layer perceptron on Fashion-MNIST through gradwire:
 *
 *     gradwire run --servers 2 --trainers 2 -- fashion_mnist
 *
 * Each trainer computes the gradient of its share of a batch. The servers take the mean, weighted
 * by the size of each share, and run the optimizer. Any number of trainers therefore trains the
 * same model, up to rounding. With --quorum or --mode async, slow trainers do less of the work.
 */
#include <err.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include <gradwire.h>

#include "dataset.h"
#include "network.h"
#include "options.h"

typedef struct trainer {
    options opts;
    dataset train, test;
    size_t epoch_steps;
    size_t pushes_per_step; /* under mode=async the servers count each trainer's share as a step */
    size_t position;        /* the number of this rank's next batch */
    size_t shuffled;        /* 1 + the epoch whose order the data is in */
    network net;
    gw_client *client;
    gw_tensor *weights[LAYERS], *biases[LAYERS];
} trainer;

/* Tells the other members why this trainer gives up, and exits. */
static _Noreturn void fail(trainer *t, const char *reason)
{
    char copy[2048]; /* gw_abort() may replace gw_last_error()'s text */
    snprintf(copy, sizeof copy, "%s", reason);
    gw_abort(t->client, copy);
    errx(1, "%s", copy);
}

static void check(trainer *t, gw_status status)
{
    if (status != GW_OK)
        fail(t, gw_last_error());
}

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Any memory would work, but RDMA moves this without a copy. gw_close() frees it. */
static float *allocate(trainer *t, size_t count)
{
    void *buffer;
    check(t, gw_alloc(t->client, count * sizeof(float), &buffer));
    return buffer;
}

static gw_tensor *declare(trainer *t, const char *name, parameter *p, size_t ndim,
                          const uint64_t *shape)
{
    char adam[128], mode[16];
    size_t planned = t->opts.epochs * t->epoch_steps;
    planned = t->opts.steps > planned ? t->opts.steps : planned;
    snprintf(adam, sizeof adam, "rule=adam lr=0.003 schedule=cosine steps=%zu", planned);

    gw_tensor *tensor;
    const char *settings = t->opts.settings ? t->opts.settings : adam;
    check(t, gw_declare(t->client, name, GW_F32, ndim, shape, settings, &tensor));
    check(t, gw_get(tensor, "mode", mode, sizeof mode));
    t->pushes_per_step = strcmp(mode, "async") == 0 ? (size_t)gw_trainers(t->client) : 1;
    if (t->pushes_per_step > 1 && !t->opts.settings) {
        /* There are more steps, and stale gradients bring momentum of their own. */
        snprintf(adam, sizeof adam, "lr=0.001 betas=0.5,0.999 steps=%zu",
                 planned * t->pushes_per_step);
        check(t, gw_set(tensor, adam));
    }
    p->values = allocate(t, p->count);
    p->grad = allocate(t, p->count);
    return tensor;
}

static void share_model(trainer *t)
{
    for (int i = 0; i < LAYERS; i++) {
        layer *l = &t->net.layers[i];
        char name[32];
        snprintf(name, sizeof name, "layer%d.weight", i);
        t->weights[i] = declare(t, name, &l->weight, 2, (uint64_t[]){l->inputs, l->outputs});
        snprintf(name, sizeof name, "layer%d.bias", i);
        t->biases[i] = declare(t, name, &l->bias, 1, (uint64_t[]){l->outputs});
    }
    /* Every rank offers values and gets the job's: one rank's offer, or a checkpoint's. */
    network_randomize(&t->net);
    for (int i = 0; i < LAYERS; i++) {
        check(t, gw_init(t->weights[i], t->net.layers[i].weight.values));
        check(t, gw_init(t->biases[i], t->net.layers[i].bias.values));
    }
}

/* Starts sending a gradient. The new values arrive in place. */
static gw_request *exchange(trainer *t, gw_tensor *tensor, parameter *p, size_t examples)
{
    gw_request *request;
    check(t, gw_exchange(tensor, p->grad, (double)examples, p->values, &request));
    return request;
}

/* Stands in for a slower machine. */
static void keep_pace(const trainer *t, double start)
{
    bool last = gw_rank(t->client) == gw_trainers(t->client) - 1;
    double left = start + (double)(t->opts.pace * (last ? t->opts.straggler : 1)) / 1e3 - now();
    if (left > 0)
        nanosleep(&(struct timespec){(time_t)left, (long)(fmod(left, 1) * 1e9)}, NULL);
}

/* Trains on this rank's share of the batch at position `first`, and returns that share's loss. */
static double train_step(trainer *t, size_t first)
{
    size_t batch = smaller(t->opts.batch, t->train.count - first);
    size_t rank = (size_t)gw_rank(t->client), ranks = (size_t)gw_trainers(t->client);
    size_t examples = batch / ranks + (rank < batch % ranks);
    first += batch / ranks * rank + smaller(rank, batch % ranks);
    double start = now(), loss = network_forward(&t->net, &t->train, first, examples);
    for (int i = LAYERS - 1; t->opts.pace && i >= 0; i--)
        network_backward(&t->net, i);
    keep_pace(t, start);

    /* One layer's gradients travel while the next layer's are computed. */
    gw_request *requests[2 * LAYERS];
    size_t started = 0;
    for (int i = LAYERS - 1; i >= 0; i--) {
        if (!t->opts.pace)
            network_backward(&t->net, i);
        requests[started++] = exchange(t, t->weights[i], &t->net.layers[i].weight, examples);
        requests[started++] = exchange(t, t->biases[i], &t->net.layers[i].bias, examples);
    }
    for (size_t i = 0; i < started; i++) {
        gw_status status = gw_wait(requests[i]);
        check(t,
              status == GW_ERR_LATE ? GW_OK : status); /* it missed a quorum, but has the values */
    }
    return loss;
}

static size_t job_step(const trainer *t)
{
    return gw_step(t->weights[0]) / t->pushes_per_step;
}

/* Trains until the job is at step `end`, and returns the mean loss. */
static double train_until(trainer *t, size_t end)
{
    double loss = 0;
    size_t steps = 0;
    for (; job_step(t) < end; t->position++, steps++) {
        if (t->pushes_per_step == 1) /* otherwise each goes through the data at its own pace */
            t->position = job_step(t);
        size_t epoch = t->position / t->epoch_steps;
        if (t->shuffled != 1 + epoch)
            dataset_shuffle(&t->train, epoch);
        t->shuffled = 1 + epoch;
        loss += train_step(t, t->position % t->epoch_steps * t->opts.batch);
    }
    return loss / (double)steps;
}

/* The step number alone decides the batch, so a restored job goes on where it stopped. */
static void train(trainer *t)
{
    bool leads = gw_rank(t->client) == 0;
    size_t step = t->position = job_step(t);
    size_t steps = t->opts.steps ? t->opts.steps : t->opts.epochs * t->epoch_steps;
    double start = now();
    if (leads)
        printf("%s at step %zu of %zu: %zu examples in batches of %zu, %d trainer(s)\n",
               step ? "resuming" : "starting", step, steps, t->train.count, t->opts.batch,
               gw_trainers(t->client));

    while (step < steps) {
        size_t epoch = step / t->epoch_steps + 1;
        size_t end = smaller(epoch * t->epoch_steps, steps);
        double loss = train_until(t, end);
        step = job_step(t);
        if (leads && t->opts.checkpoint)
            check(t, gw_checkpoint(t->client, t->opts.checkpoint));
        if (leads)
            printf("epoch %2zu  step %5zu  loss %.4f  accuracy %5.2f%%  %5.1f s\n", epoch, step,
                   loss, 100 * network_accuracy(&t->net, &t->test), now() - start);
    }
}

static void save(trainer *t, const char *path)
{
    FILE *file = fopen(path, "wb");
    bool ok = file != NULL;
    for (int i = 0; ok && i < LAYERS; i++) {
        const parameter *w = &t->net.layers[i].weight, *b = &t->net.layers[i].bias;
        ok = fwrite(w->values, sizeof(float), w->count, file) == w->count &&
             fwrite(b->values, sizeof(float), b->count, file) == b->count;
    }
    if ((file && fclose(file) != 0) || !ok) {
        char reason[1024];
        snprintf(reason, sizeof reason, "cannot write %s: %s", path, strerror(errno));
        fail(t, reason);
    }
}

int main(int argc, char **argv)
{
    static trainer t;
    setlinebuf(stdout);
    t.opts = options_parse(argc, argv);
    dataset_load(&t.train, t.opts.data, "train");
    dataset_load(&t.test, t.opts.data, "t10k");
    t.epoch_steps = (t.train.count + t.opts.batch - 1) / t.opts.batch;
    network_create(&t.net, t.opts.hidden, smaller(t.opts.batch, t.train.count));

    /* `gradwire run` puts the coordinator's address and this rank in the environment. */
    if (gw_connect(NULL, &t.client) != GW_OK)
        errx(1, "%s", gw_last_error());
    share_model(&t);
    train(&t);
    if (gw_rank(t.client) == 0) {
        printf("test accuracy: %.2f%%\n", 100 * network_accuracy(&t.net, &t.test));
        if (t.opts.save)
            save(&t, t.opts.save);
    }
    if (gw_close(t.client) != GW_OK)
        errx(1, "%s", gw_last_error());

    network_free(&t.net);
    dataset_free(&t.train);
    dataset_free(&t.test);
    return 0;
}
