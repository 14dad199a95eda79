/* Cases that need a fake driver's controls, or a test that watches from outside. */
#include "tests/device/trainer/bench.h"

#include <limits.h>
#include <unistd.h>

#include "common/base/clock.h"

static void await_uploads(void)
{
    while (!FAKE(uploads_queued)())
        gw_sleep(GW_MS);
}

/* Any copy would break the device, so the NIC must do it all. */
void case_uncopied(void)
{
    model m = model_new(9 * CHUNK, NULL);
    void *buffer = device->alloc(m.bytes);
    if (device == &ascend_rig) {
        EXPECT(GW_ERR_DEVICE, gw_pull(m.tensor, buffer, NULL));
        CHECK_HAS(gw_last_error(), "gw_register()");
        FAKE(peer_window)(buffer, true);
        OK(gw_register(client, buffer, m.bytes));
        FAKE(peer_window)(buffer, false);
    }
    for (int step = 0; step < 3; step++) {
        upload(buffer, next_gradient(&m), m.bytes);
        FAKE(fail_after)(0);
        OK(gw_exchange(m.tensor, buffer, 1, buffer, NULL));
        FAKE(fail_after)(UINT_MAX);
        expect_on_device(&m, buffer);
    }
    if (device == &ascend_rig) {
        OK(gw_unregister(client, buffer));
        EXPECT(GW_ERR_DEVICE, gw_pull(m.tensor, buffer, NULL));
    }
    device->free(buffer);
    model_free(&m);
}

void case_refused(void)
{
    model m = model_new(3 * CHUNK, NULL);
    void *buffer = device->alloc(m.bytes);
    EXPECT(GW_ERR_DEVICE, gw_register(client, buffer, m.bytes));
    EXPECT(GW_ERR_DEVICE, gw_push(m.tensor, buffer, 1, NULL));
    printf("refused: %s\n", gw_last_error());
    OK(gw_exchange(m.tensor, next_gradient(&m), 1, m.host, NULL));
    expect_on_host(&m, m.host);
    device->free(buffer);
    model_free(&m);
}

void case_misuse(void)
{
    model m = model_new(3 * CHUNK, NULL);
    float *buffer = device->alloc(m.bytes);
    EXPECT(GW_ERR_INVALID, gw_push(m.tensor, buffer + 1, 1, NULL));
    CHECK_HAS(gw_last_error(), "ends before");
    OK(gw_set_stream(m.tensor, &m));
    EXPECT(GW_ERR_DEVICE, gw_push(m.tensor, buffer, 1, NULL));
    CHECK_HAS(gw_last_error(), "stream");
    EXPECT(GW_ERR_INVALID, gw_set_stream(NULL, NULL));
    OK(gw_set_stream(m.tensor, NULL));
    step_in(&m, buffer);
    device->free(buffer);
    model_free(&m);
}

void case_locked_driver(void)
{
    void *buffer = device->alloc(3 * CHUNK * sizeof(float));
    model m = model_new(3 * CHUNK, buffer);
    gw_request *request;
    upload(buffer, next_gradient(&m), m.bytes);
    FAKE(hold_calls)(true);
    OK(gw_exchange(m.tensor, buffer, 1, buffer, &request));
    expect_pending(request);
    expect_pending_for_a_while(request);
    FAKE(hold_calls)(false);
    OK(gw_wait(request));
    expect_on_device(&m, buffer);
    device->free(buffer);
    model_free(&m);
}

void case_slow_uploads(void)
{
    model m = model_new(200 * CHUNK, NULL);
    void *buffer = device->alloc(m.bytes);
    gw_request *request;
    FAKE(hold_uploads)(true);
    OK(gw_pull(m.tensor, buffer, &request));
    await_uploads();
    expect_pending_for_a_while(request);
    size_t queued = FAKE(uploads_queued)();
    CHECK_THAT(queued <= 64, "%zu chunks have piled up on the host", queued);
    FAKE(hold_uploads)(false);
    OK(gw_wait(request));
    expect_on_device(&m, buffer);
    device->free(buffer);
    model_free(&m);
}

/* ---- Failures. Each ends the client. ---- */

static void end_after_failure(model *m)
{
    printf("rank %d was told: %s\n", gw_rank(client), gw_last_error());
    gw_abort(client, gw_last_error());
    client = NULL;
    model_free(m);
}

static void fail_on_rank_0(unsigned copies, bool in_kernel)
{
    void *buffer = device->alloc(20 * CHUNK * sizeof(float));
    model m = model_new(20 * CHUNK, buffer);
    bool victim = !gw_rank(client);
    gw_request *request;
    sem_t gate;
    upload(buffer, next_gradient(&m), m.bytes);
    OK(gw_barrier(client));
    if (victim)
        FAKE(fail_after)(copies);
    hold(NULL, &gate);
    if (in_kernel)
        device->copy(buffer, buffer, m.bytes, ACL_DEVICE_TO_DEVICE, NULL);
    OK(gw_exchange(m.tensor, buffer, 1, buffer, &request));
    sem_post(&gate);
    EXPECT(victim ? GW_ERR_DEVICE : GW_ERR_JOB, gw_wait(request));
    FAKE(synchronize)();
    end_after_failure(&m);
}

void case_failed_copy(void)
{
    fail_on_rank_0(5, false);
}

void case_failed_kernel(void)
{
    fail_on_rank_0(0, true);
}

/* Rank 1 aborts while rank 0 has copies queued. */
void case_failed_job(void)
{
    model m = model_new(2 * CHUNK, NULL), other = model_new(1, NULL);
    void *buffer = device->alloc(m.bytes);
    gw_request *request;
    FAKE(hold_uploads)(true);
    if (!gw_rank(client)) {
        OK(gw_exchange(m.tensor, NULL, 1, buffer, &request)); /* a pull could outlast the job */
        await_uploads();
        while (!gw_push(other.tensor, other.host, 1, NULL))
            continue;
        expect_pending_for_a_while(request);
        FAKE(hold_uploads)(false);
        EXPECT(GW_ERR_JOB, gw_wait(request));
        device->free(buffer);
        FAKE(synchronize)();
    } else {
        OK(gw_push(m.tensor, NULL, 1, NULL));
        OK(gw_push(other.tensor, other.host, 1, NULL));
    }
    model_free(&other);
    end_after_failure(&m);
}

void case_stuck(void)
{
    void *grad = device->alloc(CHUNK * sizeof(float));
    model m = model_new(CHUNK, grad);
    sem_t gate;
    hold(NULL, &gate);
    EXPECT(GW_ERR_TIMEOUT, gw_push(m.tensor, grad, 1, NULL));
    end_after_failure(&m);
    release(NULL, &gate);
}

/* ---- Watching ---- */

void case_linger(void)
{
    puts("lingering");
    while (access("go", F_OK))
        gw_sleep(10 * GW_MS);
}

/* It must come first, and ends the client. */
void case_tidy(void)
{
    void *buffer = device->alloc(3 * CHUNK * sizeof(float));
    upload(buffer, &(float){0}, sizeof(float));
    size_t before = FAKE(resources)();
    model m = model_new(3 * CHUNK, buffer);
    step_in(&m, buffer);
    CHECK(FAKE(resources)() > before);
    OK(gw_close(client));
    client = NULL;
    CHECK_THAT(FAKE(resources)() == before, "%zu are left", FAKE(resources)() - before);
    model_free(&m);
}
