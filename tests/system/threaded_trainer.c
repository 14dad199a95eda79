/* Threads share one client: each has tensors of its own, and all push to a common one. */
#include <err.h>
#include <pthread.h>
#include <stdio.h>

#include <gradwire.h>

enum { THREADS = 4, STEPS = 10, ELEMENTS = 70000, SHARED_ELEMENTS = 3000 };

static gw_client *client;
static gw_tensor *shared;
static float shared_grad[SHARED_ELEMENTS];

static void check(gw_status status)
{
    if (status != GW_OK)
        errx(1, "%s: %s", gw_status_name(status), gw_last_error());
}

static void fill(float *values, size_t count, float value)
{
    for (size_t i = 0; i < count; i++)
        values[i] = value;
}

static void require_all(const float *values, size_t count, float expected)
{
    for (size_t i = 0; i < count; i++)
        if (values[i] != expected)
            errx(1, "element %zu is %g, not %g", i, values[i], expected);
}

/* The ranks' mean of this is `scale`. */
static float gradient(float scale)
{
    return scale + (float)(2 * gw_rank(client) - (gw_trainers(client) - 1));
}

static gw_tensor *declare(const char *name, uint64_t elements, float *values)
{
    gw_tensor *tensor;
    check(gw_declare(client, name, GW_F32, 1, &elements, "rule=sgd lr=1", &tensor));
    check(gw_init(tensor, values));
    return tensor;
}

static void *train(void *argument)
{
    int number = *(const int *)argument;
    void *grad, *values;
    char name[32];
    snprintf(name, sizeof name, "thread%d", number);
    check(gw_alloc(client, ELEMENTS * sizeof(float), &grad));
    check(gw_alloc(client, ELEMENTS * sizeof(float), &values));
    gw_tensor *own = declare(name, ELEMENTS, values);
    fill(grad, ELEMENTS, gradient((float)number));

    for (int step = 1; step <= STEPS; step++) {
        gw_request *request;
        check(gw_exchange(own, grad, 1, values, &request));
        check(gw_push(shared, shared_grad, 1, NULL));
        check(gw_wait(request));
        require_all(values, ELEMENTS, (float)(-number * step));
    }
    check(gw_drop(own));
    check(gw_free(client, grad));
    check(gw_free(client, values));
    return NULL;
}

int main(void)
{
    static float values[SHARED_ELEMENTS];
    pthread_t threads[THREADS];
    int numbers[THREADS];
    check(gw_connect(NULL, &client));
    shared = declare("shared", SHARED_ELEMENTS, values);
    fill(shared_grad, SHARED_ELEMENTS, gradient(1));

    for (int i = 0; i < THREADS; i++) {
        numbers[i] = i + 1;
        if (pthread_create(&threads[i], NULL, train, &numbers[i]))
            errx(1, "cannot start a thread");
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);

    check(gw_pull(shared, values, NULL));
    require_all(values, SHARED_ELEMENTS, -THREADS * STEPS);
    check(gw_close(client));
    puts("every value was right");
    return 0;
}
