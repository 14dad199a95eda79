/*
 * bare_loop BYTES STEPS WARMUP THREADS BLOCK_BYTES streaming|cached huge|small
 *
 * The least that a step on one host must do: sum the gradients, run Adam and copy the result out to
 * each trainer. It is compiled for the number of TRAINERS and for this processor, and passes over
 * memory once: a block is still in the cache when it is copied out.
 */
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#ifdef __AVX__
#include <immintrin.h>
#endif

#include "pattern.h"

enum { SHARE = 256 << 10 }; /* elements that a thread takes at a time */

static struct {
    size_t count, block, steps;
    bool streaming;
    float *gradients[TRAINERS], *copies[TRAINERS], *values, *first, *second;
    atomic_size_t next;
    pthread_barrier_t barrier;
    double *marks;
} loop;

static void update(size_t at, size_t count, size_t step)
{
    const float rate = (float)(0.001 / (1 - pow(0.9, (double)step)));
    const float correction = (float)(1 / sqrt(1 - pow(0.999, (double)step)));
    float *values = loop.values + at, *first = loop.first + at, *second = loop.second + at;
    const float *gradients[TRAINERS];
    for (int rank = 0; rank < TRAINERS; rank++)
        gradients[rank] = loop.gradients[rank] + at;
#pragma GCC ivdep
    for (size_t i = 0; i < count; i++) {
        float mean = gradients[0][i];
#pragma GCC unroll 64
        for (int rank = 1; rank < TRAINERS; rank++)
            mean += gradients[rank][i];
        mean *= 1.0f / TRAINERS;
        first[i] += 0.1f * (mean - first[i]);
        second[i] += 0.001f * (mean * mean - second[i]);
        values[i] -= rate * first[i] / (sqrtf(second[i]) * correction + 1);
    }
}

/* A streaming store does not read the line that it overwrites. */
static void copy_out(float *to, const float *from, size_t count)
{
#ifdef __AVX__
    if (loop.streaming) {
        for (size_t i = 0; i < count; i += 8)
            _mm256_stream_ps(to + i, _mm256_load_ps(from + i));
        return;
    }
#endif
    memcpy(to, from, count * sizeof *to);
}

static void run_share(size_t start, size_t step)
{
    size_t end = start + SHARE < loop.count ? start + SHARE : loop.count;
    for (size_t at = start; at < end; at += loop.block) {
        size_t count = end - at < loop.block ? end - at : loop.block;
        update(at, count, step);
        for (int rank = 0; rank < TRAINERS; rank++)
            copy_out(loop.copies[rank] + at, loop.values + at, count);
    }
    atomic_thread_fence(memory_order_seq_cst);
}

static void *work(void *unused)
{
    for (size_t step = 0;; step++) {
        if (pthread_barrier_wait(&loop.barrier)) {
            loop.marks[step] = now();
            loop.next = 0;
        }
        if (step == loop.steps)
            return unused;
        pthread_barrier_wait(&loop.barrier);
        for (size_t start; (start = atomic_fetch_add(&loop.next, SHARE)) < loop.count;)
            run_share(start, step + 1);
    }
}

/* Arrays that start alike within a huge page would compete for the same cache sets. */
static float *new_array(bool huge)
{
    static size_t stagger;
    stagger += 1024 + 80;
    return new_floats(loop.count + stagger, huge) + stagger;
}

int main(int argc, char **argv)
{
    if (argc != 8)
        return 2;
    size_t warmup = strtoul(argv[3], NULL, 10), threads = strtoul(argv[4], NULL, 10);
    bool huge = strcmp(argv[7], "huge") == 0, uniform = true;
    loop.count = strtoul(argv[1], NULL, 10) / sizeof(float);
    loop.steps = warmup + strtoul(argv[2], NULL, 10);
    loop.block = strtoul(argv[5], NULL, 10) / sizeof(float);
    loop.streaming = strcmp(argv[6], "streaming") == 0;
    loop.marks = calloc(loop.steps + 1, sizeof *loop.marks);
    loop.values = new_array(huge);
    loop.first = new_array(huge);
    loop.second = new_array(huge);
    for (int rank = 0; rank < TRAINERS; rank++) {
        loop.copies[rank] = new_array(huge);
        fill_gradient(loop.gradients[rank] = new_array(huge), loop.count, rank);
    }

    pthread_t *ids = calloc(threads, sizeof *ids);
    if (!ids || !loop.marks || pthread_barrier_init(&loop.barrier, NULL, (unsigned)threads))
        return 1;
    for (size_t i = 0; i < threads; i++)
        if (pthread_create(&ids[i], NULL, work, NULL))
            return 1;
    for (size_t i = 0; i < threads; i++)
        pthread_join(ids[i], NULL);
    for (int rank = 0; rank < TRAINERS; rank++)
        uniform &= repeats(loop.copies[rank], loop.count, loop.values);
    report(loop.marks + warmup, loop.steps - warmup, loop.values, uniform);
    return 0;
}
