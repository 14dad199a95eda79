/* The ranks of perf/python_overhead.py that make its calls from C. */
#include <gradwire.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "perf/step/models.h"

typedef struct layer {
    gw_tensor *tensor;
    float *values, *grad;
    gw_request *request;
} layer;

static void check(gw_status status)
{
    if (status != GW_OK) {
        fprintf(stderr, "%s\n", gw_last_error());
        exit(1);
    }
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void declare(gw_client *client, size_t index, uint64_t elements, layer *made)
{
    char name[32];
    snprintf(name, sizeof name, "plain.%zu", index);
    made->values = calloc(2 * elements, sizeof(float));
    if (!made->values)
        exit(1);
    made->grad = made->values + elements;
    for (uint64_t i = 0; i < elements; i++)
        made->grad[i] = 1;
    check(
        gw_declare(client, name, GW_F32, 1, &elements, "rule=adam nonfinite=skip", &made->tensor));
    check(gw_init(made->tensor, made->values));
}

static void step(layer *layers, size_t count, double rate)
{
    char setting[40];
    snprintf(setting, sizeof setting, "lr=%.17g", rate);
    for (size_t i = count; i--;)
        check(gw_stage(layers[i].tensor, layers[i].grad, 1, &layers[i].request));
    for (size_t i = 0; i < count; i++)
        check(gw_set(layers[i].tensor, setting));
    for (size_t i = 0; i < count; i++)
        check(gw_wait(layers[i].request));
    for (size_t i = 0; i < count; i++)
        check(gw_apply(layers[i].tensor, 1, layers[i].values, &layers[i].request));
    for (size_t i = 0; i < count; i++)
        check(gw_wait(layers[i].request));
}

/* The first step after a barrier asks the servers where it is, so it is not timed. */
static double take_turn(layer *layers, size_t count, long steps)
{
    step(layers, count, 1e-3);
    double start = now();
    for (long i = 0; i < steps; i++)
        step(layers, count, 1e-3 / (double)(i + 2));
    return (now() - start) / (double)steps;
}

int main(int argc, char **argv)
{
    static gw_tensor_list sizes;
    static layer layers[sizeof sizes.elements / sizeof *sizes.elements];
    gw_client *client;
    if (argc != 2) {
        fprintf(stderr, "perf/python_overhead.py starts this program\n");
        return 2;
    }
    gw_model_tensors(GW_RESNET50, &sizes);
    check(gw_connect(NULL, &client));
    check(gw_barrier(client));
    for (size_t i = 0; i < sizes.count; i++)
        declare(client, i, sizes.elements[i], &layers[i]);
    for (;;) {
        double order = 0; /* from Python: 1 for a turn, 2 to wait through theirs, 0 to end */
        check(gw_all_reduce(client, &order, 1, GW_REDUCE_MAX));
        if (order == 0)
            break;
        double seconds = order == 1 ? take_turn(layers, sizes.count, strtol(argv[1], NULL, 10)) : 0;
        check(gw_all_reduce(client, &seconds, 1, GW_REDUCE_MAX));
    }
    check(gw_close(client));
}
