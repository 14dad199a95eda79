/* Declares 2 MiB of tensors' names, waits for the file "go", and then uses each tensor. */
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include <gradwire.h>

enum { TENSORS = 2000, NAME_BYTES = 1000, NAP_US = 10000, THREADS = 50 };

static gw_client *client;
static gw_tensor *tensors[TENSORS];

static void check(gw_status status)
{
    if (status != GW_OK)
        errx(1, "%s: %s", gw_status_name(status), gw_last_error());
}

/* Side by side, declarations share the coordinator's writes. */
static void *declare_from(void *first)
{
    for (ptrdiff_t i = (gw_tensor **)first - tensors; i < TENSORS; i += THREADS) {
        char name[NAME_BYTES + 1];
        snprintf(name, sizeof name, "%0*td", NAME_BYTES, i);
        check(gw_declare(client, name, GW_F32, 1, &(uint64_t){1}, "rule=average", &tensors[i]));
    }
    return NULL;
}

int main(void)
{
    pthread_t threads[THREADS];
    check(gw_connect(NULL, &client));
    for (int i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], NULL, declare_from, &tensors[i]))
            errx(1, "cannot start a thread");
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    warnx("declared");
    while (access("go", F_OK))
        usleep(NAP_US);
    for (int i = 0; i < TENSORS; i += 100) {
        float value = (float)i;
        check(gw_exchange(tensors[i], &value, 1, &value, NULL));
        if (value != (float)i)
            errx(1, "tensor %d has %g", i, value);
    }
    check(gw_close(client));
    return 0;
}
