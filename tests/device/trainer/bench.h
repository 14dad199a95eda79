/* What the cases share. Jobs have one or two trainers, so that every mean is exact. */
#ifndef GW_TESTS_DEVICE_BENCH_H
#define GW_TESTS_DEVICE_BENCH_H

#include <gradwire.h>
#include <semaphore.h>

#include "tests/device/fake/controls.h"
#include "tests/device/trainer/rig.h"

#define CHUNK ((size_t)4096) /* elements, with chunk_size=16KiB */

#define EXPECT(wanted, call)                                                                       \
    do {                                                                                           \
        gw_status got = (call);                                                                    \
        CHECK_THAT(got == (wanted), "%s gave %s: %s", #call, gw_status_name(got),                  \
                   gw_last_error());                                                               \
    } while (0)
#define OK(call) EXPECT(GW_OK, call)

extern gw_client *client; /* a case that ends it sets this to NULL */
extern const rig *device;
extern void *driver;
extern int device_count;

/* Calls one of fake/controls.h. */
#define FAKE(name) ((__typeof__(&fake_device_##name))fake_control("fake_device_" #name))
void *fake_control(const char *name);

/* A tensor under rule=sgd lr=1, with the values that it should have. */
typedef struct model {
    gw_tensor *tensor;
    size_t count, bytes;
    unsigned step;
    float *expected, *host;
} model;

/* `values`, if not NULL, is a device buffer through which the initial values go. */
model model_new(size_t count, void *values);
void model_free(model *m);

/* Makes this rank's next gradient in m->host, and moves m->expected past that step. */
float *next_gradient(model *m);

/* A whole step, in place. */
void step_in(model *m, void *buffer);

void upload(void *to, const void *from, size_t bytes);
void download(void *to, const void *from, size_t bytes);
void expect_on_host(const model *m, const float *values);
void expect_on_device(model *m, const void *values);

/* Stands for a long kernel: nothing later on the stream runs until the release. */
void hold(void *stream, sem_t *gate);
void release(void *stream, sem_t *gate);

/* Fails if the request ends in the time that other steps take, or within DEVICE_TEST_PATIENCE. */
void expect_pending(gw_request *request);
void expect_pending_for_a_while(gw_request *request);
void host_steps(unsigned count);

/* cases.c */
void produce_on(void *stream, size_t count, void (*meanwhile)(gw_request *request));
void case_buffers(void);
void case_state(void);
void case_two_phases(void);
void case_nonfinite(void);
void case_mixed_memory(void);
void case_steps(void);
void case_large(void);
void case_producer(void);
void case_consumer(void);
void case_order(void);
void case_long_kernel(void);
void case_reallocated(void);
void case_two_devices(void);
void case_abort(void);

/* cases_cuda.c */
void case_per_thread_stream(void);
void case_foreign_stream(void);
void case_managed(void);
void case_remapped(void);
void case_capture(void);

/* cases_fake.c */
void case_uncopied(void);
void case_refused(void);
void case_misuse(void);
void case_locked_driver(void);
void case_slow_uploads(void);
void case_failed_copy(void);
void case_failed_kernel(void);
void case_failed_job(void);
void case_stuck(void);
void case_linger(void);
void case_tidy(void);

#endif
