#include "tests/device/trainer/bench.h"

void *fake_control(const char *name)
{
    void *control = dlsym(driver, name);
    CHECK_THAT(control, "this case needs a fake driver");
    return control;
}

/* The default stream may be held, so these have one of their own in each context. */
static void transfer(void *to, const void *from, size_t bytes, int kind)
{
    static void *contexts[2], *streams[2];
    void *context = device->context();
    size_t i = contexts[0] && contexts[0] != context;
    if (!contexts[i])
        streams[i] = device->stream();
    contexts[i] = context;
    device->copy(to, from, bytes, kind, streams[i]);
    device->wait(streams[i]);
}

void upload(void *to, const void *from, size_t bytes)
{
    transfer(to, from, bytes, GW_ACL_HOST_TO_DEVICE);
}

void download(void *to, const void *from, size_t bytes)
{
    transfer(to, from, bytes, GW_ACL_DEVICE_TO_HOST);
}

void expect_on_host(const model *m, const float *values)
{
    for (size_t i = 0; i < m->count; i++)
        CHECK_THAT(values[i] == m->expected[i], "element %zu of %zu is %g after step %u, not %g", i,
                   m->count, values[i], m->step, m->expected[i]);
}

void expect_on_device(model *m, const void *values)
{
    download(m->host, values, m->bytes);
    expect_on_host(m, m->host);
}

model model_new(size_t count, void *values)
{
    static unsigned serial;
    char name[16];
    model m = {.count = count, .bytes = count * sizeof(float)};
    m.expected = malloc(m.bytes);
    m.host = malloc(m.bytes);
    CHECK(m.expected && m.host);
    for (size_t i = 0; i < count; i++) {
        m.expected[i] = (float)(i % 251);
        m.host[i] = gw_rank(client) ? -1 : m.expected[i];
    }
    snprintf(name, sizeof name, "w%u", serial++);
    OK(gw_declare(client, name, GW_F32, 1, &(uint64_t){count}, "rule=sgd lr=1", &m.tensor));
    if (values)
        upload(values, m.host, m.bytes);
    OK(gw_init(m.tensor, values ? values : m.host));
    if (values)
        download(m.host, values, m.bytes);
    expect_on_host(&m, m.host);
    return m;
}

void model_free(model *m)
{
    free(m->expected);
    free(m->host);
}

static float gradient(int rank, unsigned step, size_t i)
{
    return (float)((i * 7 + (size_t)step * 13 + (size_t)rank * 5) % 101) + 1;
}

float *next_gradient(model *m)
{
    int last = gw_trainers(client) - 1, rank = gw_rank(client);
    for (size_t i = 0; i < m->count; i++) {
        m->host[i] = gradient(rank, m->step, i);
        m->expected[i] -= (gradient(0, m->step, i) + gradient(last, m->step, i)) / 2;
    }
    m->step++;
    return m->host;
}

void step_in(model *m, void *buffer)
{
    upload(buffer, next_gradient(m), m->bytes);
    OK(gw_exchange(m->tensor, buffer, 1, buffer, NULL));
    expect_on_device(m, buffer);
}

static void block(void *gate)
{
    while (sem_wait(gate))
        continue;
}

void hold(void *stream, sem_t *gate)
{
    sem_init(gate, 0, 0);
    device->call(stream, block, gate);
}

void release(void *stream, sem_t *gate)
{
    sem_post(gate);
    device->wait(stream);
}

void host_steps(unsigned count)
{
    static model m;
    if (!m.tensor)
        m = model_new(2 * CHUNK, NULL);
    while (count--) {
        OK(gw_exchange(m.tensor, next_gradient(&m), 1, m.host, NULL));
        expect_on_host(&m, m.host);
    }
}

static void expect_pending_for(gw_request *request, double seconds)
{
    bool done;
    OK(gw_wait_for(request, seconds, &done));
    CHECK_THAT(!done, "the request ended before the device had");
}

void expect_pending(gw_request *request)
{
    host_steps(3);
    expect_pending_for(request, 0.02);
}

void expect_pending_for_a_while(gw_request *request)
{
    const char *seconds = getenv("DEVICE_TEST_PATIENCE");
    expect_pending_for(request, seconds ? strtod(seconds, NULL) : 0.5);
}
