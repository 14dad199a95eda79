/* Each rank pulls w towards twice its rank, so that two ranks meet at 1. */
#include <gradwire.h>
#include <stdio.h>
#include <stdlib.h>

static void check(gw_status status)
{
    if (status != GW_OK) {
        fprintf(stderr, "%s\n", gw_last_error());
        exit(1);
    }
}

int main(void)
{
    gw_client *client;
    gw_tensor *tensor;
    float w = 9;
    check(gw_connect(NULL, &client));
    check(gw_declare(client, "w", GW_F32, 1, (uint64_t[]){1}, "rule=sgd lr=0.5", &tensor));
    check(gw_init(tensor, &w));
    while (gw_step(tensor) < 5) {
        float grad = w - 2 * (float)gw_rank(client);
        check(gw_exchange(tensor, &grad, 1.0, &w, NULL));
    }
    printf("rank %d of gradwire %s has w=%g\n", gw_rank(client), gw_version(), w);
    check(gw_close(client));
    return 0;
}
