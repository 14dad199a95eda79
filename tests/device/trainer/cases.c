/* Cases for any device, real or fake. */
#include "tests/device/trainer/bench.h"

#include <math.h>
#include <pthread.h>

#include "common/base/clock.h"
#include "common/base/list.h"

static void exercise(size_t count)
{
    float *block = device->alloc((2 * count + 3) * sizeof(float));
    float *values = block + 1, *grad = values + count + 1; /* as an allocator hands out pieces */
    model m = model_new(count, values);
    step_in(&m, values);

    upload(grad, next_gradient(&m), m.bytes);
    OK(gw_push(m.tensor, grad, 1, NULL));
    OK(gw_pull(m.tensor, values, NULL));
    expect_on_device(&m, values);

    upload(grad, next_gradient(&m), m.bytes);
    OK(gw_exchange(m.tensor, grad, 1, m.host, NULL));
    expect_on_host(&m, m.host);

    OK(gw_register(client, values, m.bytes));
    OK(gw_exchange(m.tensor, next_gradient(&m), 1, values, NULL));
    OK(gw_unregister(client, values));
    expect_on_device(&m, values);
    device->free(block);
    model_free(&m);
}

/* The sizes lie about the limits of a completion, of a message and of a chunk. */
void case_buffers(void)
{
    static const size_t counts[] = {1, 16, 2048, 2049, CHUNK + 3, 21 * CHUNK + 2100};
    for (size_t i = 0; i < GW_LENGTH(counts); i++)
        exercise(counts[i]);
}

static void write_and_read(model *m, const char *name, void *there, void *back)
{
    upload(there, m->expected, m->bytes);
    if (!gw_rank(client))
        OK(gw_write_state(m->tensor, name, there));
    OK(gw_barrier(client));
    OK(gw_read_state(m->tensor, name, back));
    expect_on_device(m, back);
}

void case_state(void)
{
    model m = model_new(2 * CHUNK + 5, NULL);
    void *there = device->alloc(m.bytes), *back = device->alloc(m.bytes);
    OK(gw_declare(client, "adam", GW_F32, 1, &(uint64_t){m.count}, "rule=adam", &m.tensor));
    OK(gw_init(m.tensor, m.host));
    write_and_read(&m, "exp_avg", there, back);
    m.count = 1;
    m.bytes = sizeof(float);
    m.expected[0] = 41;
    write_and_read(&m, "step", there, back);
    device->free(there);
    device->free(back);
    model_free(&m);
}

void case_two_phases(void)
{
    void *buffer = device->alloc(3 * CHUNK * sizeof(float));
    model m = model_new(3 * CHUNK, buffer);
    upload(buffer, next_gradient(&m), m.bytes);
    OK(gw_stage(m.tensor, buffer, 1, NULL));
    OK(gw_apply(m.tensor, 1, buffer, NULL));
    expect_on_device(&m, buffer);

    /* The values stand in for a mean, and are written back over the step that it has taken. */
    OK(gw_stage(m.tensor, NULL, 1, NULL));
    OK(gw_replace_mean(m.tensor, buffer, NULL));
    OK(gw_apply(m.tensor, 1, m.host, NULL));
    CHECK(m.host[0] == 0 && m.host[m.count - 1] == 0);
    OK(gw_stage(m.tensor, NULL, 1, NULL));
    OK(gw_replace_mean(m.tensor, buffer, NULL));
    OK(gw_write(m.tensor, buffer, NULL));
    upload(buffer, m.host, m.bytes);
    OK(gw_pull_mean(m.tensor, buffer, NULL));
    expect_on_device(&m, buffer);
    OK(gw_discard(m.tensor, NULL));
    OK(gw_pull(m.tensor, m.host, NULL));
    expect_on_host(&m, m.host);
    device->free(buffer);
    model_free(&m);
}

/* The NaN lies past the first piece of a scan. Only rank 0's gradient is on the device. */
static void refuse_under(const char *settings, bool stages)
{
    model m = model_new((1 << 18) + CHUNK + 5, NULL);
    void *grad = device->alloc(m.bytes);
    bool first = !gw_rank(client);
    OK(gw_declare(client, settings, GW_F32, 1, &(uint64_t){m.count}, settings, &m.tensor));
    OK(gw_init(m.tensor, m.host));
    m.host[m.count - 2] = NAN;
    upload(grad, m.host, m.bytes);
    EXPECT(first || stages ? GW_ERR_NONFINITE : GW_OK,
           gw_exchange(m.tensor, first ? grad : NULL, 1, m.host, NULL));
    CHECK(!first || strstr(gw_last_error(), stages ? "mean gradient" : "index 266243"));
    expect_on_host(&m, m.host);

    upload(grad, m.host, m.bytes); /* a finite one still counts */
    OK(gw_barrier(client));
    OK(gw_push(m.tensor, grad, 1, NULL));
    OK(gw_barrier(client));
    OK(gw_pull(m.tensor, m.host, NULL));
    CHECK(m.host[1] < m.expected[1]);
    device->free(grad);
    model_free(&m);
}

void case_nonfinite(void)
{
    refuse_under("lr=1", true);
    refuse_under("lr=1 mode=async", false);
    refuse_under(gw_trainers(client) > 1 ? "lr=1 quorum=2" : "lr=1 quorum=1", false);
}

/* A gradient on a device is staged, and shares its step with one from the host that is not. */
void case_mixed_memory(void)
{
    model m = model_new(5 * CHUNK, NULL);
    void *grad = device->alloc(m.bytes);
    for (int step = 0; step < 6; step++) {
        upload(grad, next_gradient(&m), m.bytes);
        OK(gw_exchange(m.tensor, (step + gw_rank(client)) % 2 ? grad : m.host, 1, m.host, NULL));
        expect_on_host(&m, m.host);
    }
    device->free(grad);
    model_free(&m);
}

/* Several tensors at once, so that they compete for the staging memory. */
void case_steps(void)
{
    enum { TENSORS = 4, STEPS = 10 };
    model models[TENSORS];
    void *buffers[TENSORS];
    gw_request *requests[TENSORS];
    for (size_t i = 0; i < TENSORS; i++) {
        buffers[i] = device->alloc((3 * i * CHUNK + 100) * sizeof(float));
        models[i] = model_new(3 * i * CHUNK + 100, buffers[i]);
    }
    for (int step = 0; step < STEPS; step++) {
        for (size_t i = 0; i < TENSORS; i++) {
            upload(buffers[i], next_gradient(&models[i]), models[i].bytes);
            OK(gw_exchange(models[i].tensor, buffers[i], 1, buffers[i], &requests[i]));
        }
        for (size_t i = 0; i < TENSORS; i++) {
            OK(gw_wait(requests[i]));
            expect_on_device(&models[i], buffers[i]);
        }
    }
    for (size_t i = 0; i < TENSORS; i++) {
        device->free(buffers[i]);
        model_free(&models[i]);
    }
}

static double time_step(model *m, void *buffer)
{
    OK(gw_barrier(client));
    gw_time start = gw_clock();
    OK(gw_exchange(m->tensor, buffer, 1, buffer, NULL));
    return 1e3 * gw_seconds(gw_clock() - start);
}

void case_large(void)
{
    void *buffer = device->alloc(32 << 20);
    model m = model_new((32 << 20) / sizeof(float), buffer);
    step_in(&m, buffer);
    double on_host = time_step(&m, next_gradient(&m));
    upload(buffer, next_gradient(&m), m.bytes);
    double on_device = time_step(&m, buffer);
    expect_on_device(&m, buffer);
    if (!gw_rank(client))
        printf("a step of 32 MiB took %.1f ms from the device and %.1f ms from the host\n",
               on_device, on_host);
    device->free(buffer);
    model_free(&m);
}

/* ---- Streams ---- */

void produce_on(void *stream, size_t count, void (*meanwhile)(gw_request *request))
{
    void *grad = device->alloc(count * sizeof(float)),
         *source = device->alloc(count * sizeof(float));
    model m = model_new(count, grad);
    gw_request *request;
    sem_t gate;
    if (stream)
        OK(gw_set_stream(m.tensor, stream));
    upload(source, next_gradient(&m), m.bytes);
    hold(stream, &gate);
    device->copy(grad, source, m.bytes, ACL_DEVICE_TO_DEVICE, stream);
    OK(gw_exchange(m.tensor, grad, 1, grad, &request));
    meanwhile(request);
    sem_post(&gate);
    OK(gw_wait(request));
    expect_on_device(&m, grad);
    device->free(grad);
    device->free(source);
    model_free(&m);
}

void case_producer(void)
{
    produce_on(device->stream(), 3 * CHUNK, expect_pending);
    produce_on(device->stream(), 10, expect_pending);
    produce_on(NULL, 3 * CHUNK, expect_pending);
}

void case_long_kernel(void)
{
    produce_on(device->stream(), 3 * CHUNK, expect_pending_for_a_while);
}

void case_consumer(void)
{
    size_t bytes = 3 * CHUNK * sizeof(float);
    void *values = device->alloc(bytes), *seen = device->alloc(bytes), *stream = device->stream();
    model m = model_new(3 * CHUNK, values), before = model_new(3 * CHUNK, NULL);
    gw_request *request;
    sem_t gate;
    OK(gw_push(m.tensor, next_gradient(&m), 1, NULL));
    OK(gw_set_stream(m.tensor, stream));
    hold(stream, &gate);
    device->copy(seen, values, bytes, ACL_DEVICE_TO_DEVICE, stream);
    OK(gw_pull(m.tensor, values, &request));
    expect_pending(request);
    release(stream, &gate);
    OK(gw_wait(request));
    expect_on_device(&before, seen);
    expect_on_device(&m, values);
    device->free(values);
    device->free(seen);
    model_free(&m);
    model_free(&before);
}

/* Late enough that a barrier which did not wait would be over. */
static void *open_later(void *gate)
{
    gw_sleep(50 * GW_MS);
    sem_post(gate);
    return NULL;
}

/* A host request stays behind its tensor's device request. Another stream's tensor does not. */
void case_order(void)
{
    size_t bytes = 2 * CHUNK * sizeof(float);
    void *grad = device->alloc(bytes), *other = device->alloc(bytes), *stream = device->stream();
    model m = model_new(2 * CHUNK, grad), free_to_go = model_new(2 * CHUNK, other);
    gw_request *push, *pull;
    sem_t gate;
    pthread_t opener;
    bool done;
    upload(grad, next_gradient(&m), bytes);
    OK(gw_set_stream(m.tensor, stream));
    OK(gw_set_stream(free_to_go.tensor, device->stream()));
    hold(stream, &gate);
    OK(gw_push(m.tensor, grad, 1, &push));
    OK(gw_pull(m.tensor, m.host, &pull));
    step_in(&free_to_go, other);
    expect_pending(pull);
    CHECK(!pthread_create(&opener, NULL, open_later, &gate));
    OK(gw_barrier(client));
    OK(gw_test(pull, &done));
    pthread_join(opener, NULL);
    CHECK_THAT(done, "the barrier overtook a request");
    OK(gw_wait(push));
    expect_on_host(&m, m.host);
    device->free(grad);
    device->free(other);
    model_free(&m);
    model_free(&free_to_go);
}

void case_abort(void)
{
    void *grad = device->alloc(CHUNK * sizeof(float)), *stream = device->stream();
    model m = model_new(CHUNK, grad);
    gw_request *request;
    sem_t gate;
    OK(gw_set_stream(m.tensor, stream));
    hold(stream, &gate);
    OK(gw_push(m.tensor, grad, 1, &request));
    gw_abort(client, "its kernel never ends");
    client = NULL;
    release(stream, &gate);
    model_free(&m);
}

/* ---- Allocations ---- */

void case_reallocated(void)
{
    model m = model_new(7 * CHUNK, NULL);
    void *last = NULL;
    int reused = 0;
    for (int round = 0; round < 6; round++) {
        void *buffer = device->alloc(m.bytes);
        reused += buffer == last;
        step_in(&m, last = buffer);
        device->free(buffer);
    }
    CHECK_THAT(reused, "no address came back, so this shows nothing");
    model_free(&m);
}

void case_two_devices(void)
{
    model m = model_new(3 * CHUNK, NULL);
    device->select(1);
    void *values = device->alloc(m.bytes);
    device->select(0);
    void *grad = device->alloc(m.bytes), *context = device->context();
    upload(grad, next_gradient(&m), m.bytes);
    OK(gw_exchange(m.tensor, grad, 1, values, NULL));
    CHECK(device->context() == context);
    device->free(grad);
    device->select(1);
    expect_on_device(&m, values);
    device->free(values);
    device->select(0);
    model_free(&m);
}
