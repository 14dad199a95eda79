/*
 * Linear regression on a GPU. The program copies neither weights nor gradients, and waits for no
 * kernel: gradwire takes device pointers, and waits for the stream.
 *
 *     gradwire run --servers 2 --trainers 2 -- build/release/bin/cuda_regression
 */
#include <cuda_runtime.h>
#include <gradwire.h>
#include <stdio.h>
#include <stdlib.h>

enum { FEATURES = 4096, BATCH = 2048, STEPS = 200, THREADS = 256 };

static gw_client *client;

static void fail(const char *why)
{
    fprintf(stderr, "%s\n", why);
    if (client)
        gw_abort(client, why);
    exit(1);
}

static void check(gw_status status)
{
    if (status != GW_OK)
        fail(gw_last_error());
}

static void check(cudaError_t status)
{
    if (status != cudaSuccess)
        fail(cudaGetErrorString(status));
}

/* The data is made up as it is needed: every feature of every sample is 1 or -1. */
__device__ static float feature(unsigned sample, unsigned i)
{
    unsigned long long x = ((unsigned long long)sample * FEATURES + i) * 0x9e3779b97f4a7c15ULL;
    x = (x ^ x >> 32) * 0xd6e8feb86659fd93ULL;
    x = (x ^ x >> 32) * 0xd6e8feb86659fd93ULL;
    return x >> 63 ? 1.0f : -1.0f;
}

__global__ static void forward(const float *weights, unsigned first, float *errors)
{
    unsigned sample = blockIdx.x * blockDim.x + threadIdx.x;
    float error = 0;
    for (unsigned i = 0; i < FEATURES; i++)
        error += (weights[i] - sinf((float)i)) * feature(first + sample, i);
    errors[sample] = error;
}

__global__ static void backward(const float *errors, unsigned first, float *grad)
{
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
    for (unsigned sample = 0; sample < BATCH; sample++)
        sum += errors[sample] * feature(first + sample, i);
    grad[i] = sum / BATCH;
}

static float *zeros(size_t count, cudaStream_t stream)
{
    float *memory;
    check(cudaMalloc(&memory, count * sizeof(float)));
    check(cudaMemsetAsync(memory, 0, count * sizeof(float), stream));
    return memory;
}

static double loss_of(const float *errors)
{
    static float on_host[BATCH];
    double sum = 0;
    check(cudaMemcpy(on_host, errors, sizeof on_host, cudaMemcpyDeviceToHost));
    for (int i = 0; i < BATCH; i++)
        sum += on_host[i] * on_host[i];
    return sum / BATCH;
}

int main(void)
{
    const uint64_t shape[] = {FEATURES};
    cudaStream_t stream;
    gw_tensor *w;
    int devices;
    check(gw_connect(NULL, &client));
    check(cudaGetDeviceCount(&devices));
    check(cudaSetDevice(gw_rank(client) % devices));
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    float *weights = zeros(FEATURES, stream), *grad = zeros(FEATURES, stream),
          *errors = zeros(BATCH, stream);

    check(gw_declare(client, "w", GW_F32, 1, shape, "rule=sgd lr=0.3", &w));
    check(gw_set_stream(w, stream));
    check(gw_init(w, weights));
    while (gw_step(w) < STEPS) {
        unsigned first = (unsigned)(gw_step(w) * gw_trainers(client) + gw_rank(client)) * BATCH;
        forward<<<BATCH / THREADS, THREADS, 0, stream>>>(weights, first, errors);
        backward<<<FEATURES / THREADS, THREADS, 0, stream>>>(errors, first, grad);
        check(cudaGetLastError());
        check(gw_exchange(w, grad, 1.0, weights, NULL));
    }

    double loss = loss_of(errors);
    printf("final loss %.2g\n", loss);
    if (!(loss < 1e-3))
        fail("the loss did not fall");
    gw_client *finished = client;
    client = NULL;
    check(gw_close(finished));
}
