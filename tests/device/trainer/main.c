/* usage: device_trainer cuda|ascend CASE...   The job must have chunk_size=16KiB. */
#include "tests/device/trainer/bench.h"

#include "common/base/list.h"

enum { CUDA = 1, TWO_DEVICES = 2, UNLISTED = 4 };

#define CASE(name, needs)                                                                          \
    {                                                                                              \
#name, case_##name, needs                                                                  \
    }
static const struct test_case {
    const char *name;
    void (*run)(void);
    unsigned needs;
} cases[] = {
    CASE(buffers, 0),
    CASE(state, 0),
    CASE(two_phases, 0),
    CASE(nonfinite, 0),
    CASE(mixed_memory, 0),
    CASE(steps, 0),
    CASE(producer, 0),
    CASE(consumer, 0),
    CASE(order, 0),
    CASE(reallocated, 0),
    CASE(two_devices, TWO_DEVICES),
    CASE(per_thread_stream, CUDA),
    CASE(foreign_stream, CUDA | TWO_DEVICES),
    CASE(managed, CUDA),
    CASE(remapped, CUDA),
    CASE(capture, CUDA),
    CASE(large, UNLISTED),
    CASE(long_kernel, UNLISTED),
    CASE(abort, UNLISTED),
    CASE(uncopied, UNLISTED),
    CASE(refused, UNLISTED),
    CASE(misuse, UNLISTED),
    CASE(locked_driver, UNLISTED),
    CASE(slow_uploads, UNLISTED),
    CASE(failed_copy, UNLISTED),
    CASE(failed_kernel, UNLISTED),
    CASE(failed_job, UNLISTED),
    CASE(stuck, UNLISTED),
    CASE(linger, UNLISTED),
    CASE(tidy, UNLISTED),
};

gw_client *client;
const rig *device;
void *driver;
int device_count;

/* The driver comes late, to show that gradwire notices it, and neither loads nor starts it. */
static void start_device(void)
{
    host_steps(1);
    for (const char *const *file = device->files; *file && !driver; file++) {
        CHECK_THAT(!dlopen(*file, RTLD_LAZY | RTLD_NOLOAD), "gradwire has loaded %s", *file);
        driver = dlopen(*file, RTLD_NOW);
    }
    CHECK_THAT(driver, "%s", dlerror());
    device->bind(driver);
    host_steps(1);
    device_count = device->start();
    device->select(0);
}

static void run(const char *name)
{
    const struct test_case *c = cases;
    while (c < cases + GW_LENGTH(cases) && strcmp(c->name, name) != 0)
        c++;
    CHECK_THAT(c < cases + GW_LENGTH(cases) && client, "cannot run '%s'", name);
    if (c->needs & TWO_DEVICES && device_count < 2) {
        printf("skipped %s: it needs two devices\n", name);
        return;
    }
    void *context = device->context();
    c->run();
    CHECK_THAT(device->context() == context, "%s changed the thread's context", name);
    printf("passed %s\n", name);
}

/* These need no particular settings, and no fake. */
static void list(void)
{
    for (const struct test_case *c = cases; c < cases + GW_LENGTH(cases); c++)
        if (!(c->needs & UNLISTED) && (device == &cuda_rig || !(c->needs & CUDA)))
            puts(c->name);
}

int main(int argc, char **argv)
{
    CHECK_THAT(argc > 2, "usage: device_trainer cuda|ascend --list|CASE...");
    device = strcmp(argv[1], cuda_rig.name) == 0 ? &cuda_rig : &ascend_rig;
    setlinebuf(stdout);
    if (strcmp(argv[2], "--list") == 0) {
        list();
        return 0;
    }
    OK(gw_connect(NULL, &client));
    CHECK(gw_trainers(client) <= 2);
    start_device();
    for (int i = 2; i < argc; i++)
        run(argv[i]);
    if (client)
        OK(gw_close(client));
    return 0;
}
