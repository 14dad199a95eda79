/* The only trainer of its job. It gives each call wrong arguments, and then trains as usual. */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include <gradwire.h>

enum { ELEMENTS = 4 };

static int failures;

#define REQUIRE(condition) require(condition, #condition)
#define REFUSED(call) require((call) == GW_ERR_INVALID && *gw_last_error(), #call " is invalid")

static void require(bool holds, const char *what)
{
    if (!holds)
        fprintf(stderr, "not so: %s; the last error is: %s\n", what, gw_last_error());
    failures += !holds;
}

static void without_handles(void)
{
    float values[ELEMENTS] = {0};
    gw_client *client;
    gw_tensor *tensor;
    void *buffer;
    bool done;
    REFUSED(gw_connect(NULL, NULL));
    REFUSED(gw_connect("dead_afer=1s", &client));
    REQUIRE(strstr(gw_last_error(), "dead_after") && !client);
    REQUIRE(gw_rank(NULL) == -1 && gw_trainers(NULL) == -1);
    REFUSED(gw_barrier(NULL));
    REFUSED(gw_declare(NULL, "w", GW_F32, 0, NULL, "", &tensor));
    REFUSED(gw_init(NULL, values));
    REFUSED(gw_set(NULL, "lr=1"));
    REFUSED(gw_push(NULL, values, 1, NULL));
    REFUSED(gw_pull(NULL, values, NULL));
    REFUSED(gw_wait(NULL));
    REFUSED(gw_test(NULL, &done));
    REFUSED(gw_alloc(NULL, 1, &buffer));
    gw_abort(NULL, "nothing to abort");
}

static void wrong_declarations(gw_client *client)
{
    const uint64_t small[17] = {1}, vast[] = {UINT64_C(1) << 32, UINT64_C(1) << 32};
    char long_name[1026] = "";
    gw_tensor *tensor;
    memset(long_name, 'n', sizeof long_name - 1);
    REFUSED(gw_declare(client, NULL, GW_F32, 1, small, "", &tensor));
    REFUSED(gw_declare(client, "", GW_F32, 1, small, "", &tensor));
    REFUSED(gw_declare(client, "\xff", GW_F32, 1, small, "", &tensor));
    REFUSED(gw_declare(client, "w", (gw_dtype)4, 1, small, "", &tensor));
    REFUSED(gw_declare(client, "w", GW_F32, 1, NULL, "", &tensor));
    REFUSED(gw_declare(client, "w", GW_F32, 1, small, "", NULL));
    REQUIRE(gw_declare(client, long_name, GW_F32, 1, small, "", &tensor) == GW_ERR_LIMIT);
    REQUIRE(gw_declare(client, "w", GW_F32, 17, small, "", &tensor) == GW_ERR_LIMIT);
    REQUIRE(gw_declare(client, "w", GW_F32, 2, vast, "", &tensor) == GW_ERR_LIMIT);
}

static void wrong_requests(gw_tensor *tensor)
{
    const double weights[] = {-1, NAN, INFINITY, 1e19, 1e-19};
    float values[ELEMENTS] = {0};
    for (size_t i = 0; i < sizeof weights / sizeof *weights; i++)
        REFUSED(gw_push(tensor, values, weights[i], NULL));
    REFUSED(gw_init(tensor, NULL));
    REFUSED(gw_pull(tensor, NULL, NULL));
    REFUSED(gw_exchange(tensor, values, 1, NULL, NULL));
    REFUSED(gw_read_state(tensor, NULL, values));
    REFUSED(gw_read_state(tensor, "master", NULL));
    REFUSED(gw_write_state(tensor, "step", &(float){-1}));
}

static void wrong_memory(gw_client *client)
{
    char own[64];
    void *buffer = NULL;
    REFUSED(gw_free(client, own));
    REFUSED(gw_unregister(client, own));
    REFUSED(gw_register(client, NULL, 64));
    REQUIRE(gw_alloc(client, SIZE_MAX, &buffer) != GW_OK);
    REQUIRE(gw_alloc(client, 100, &buffer) == GW_OK && (uintptr_t)buffer % 4096 == 0);
    REQUIRE(gw_free(client, buffer) == GW_OK);
    REFUSED(gw_free(client, buffer));
}

typedef struct handlers {
    void (*of[NSIG])(int);
} handlers;

static handlers installed_handlers(void)
{
    handlers found = {0};
    struct sigaction action;
    for (int number = 1; number < NSIG; number++)
        if (sigaction(number, NULL, &action) == 0)
            found.of[number] = action.sa_handler;
    return found;
}

int main(void)
{
    float values[ELEMENTS] = {5, 5, 5, 5};
    const float grad[ELEMENTS] = {1, 2, 3, 4};
    handlers before = installed_handlers();
    gw_client *client = NULL;
    gw_tensor *tensor = NULL;
    without_handles();

    REQUIRE(gw_connect(NULL, &client) == GW_OK);
    wrong_declarations(client);
    REQUIRE(gw_declare(client, "w", GW_F32, 1, (uint64_t[]){ELEMENTS}, "lr=1", &tensor) == GW_OK);
    REQUIRE(gw_init(tensor, values) == GW_OK);
    wrong_requests(tensor);
    wrong_memory(client);

    REQUIRE(gw_exchange(tensor, grad, 1, values, NULL) == GW_OK);
    REQUIRE(values[0] == 4 && values[3] == 1 && gw_step(tensor) == 1);
    handlers after = installed_handlers();
    REQUIRE(memcmp(before.of, after.of, sizeof before.of) == 0);
    REQUIRE(gw_close(client) == GW_OK);
    if (!failures)
        puts("every call was answered as documented");
    return failures != 0;
}
