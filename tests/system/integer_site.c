/* integer_site BASE ROUNDS: rank r pushes BASE + r × index with weight 1 + 2r, and prints its
 * pulls. */
#include <gradwire.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 37 };

static void must(gw_status status)
{
    if (!status)
        return;
    fprintf(stderr, "%s\n", gw_last_error());
    _Exit(1);
}

static void print(const int64_t *values)
{
    printf("values:");
    for (size_t i = 0; i < COUNT; i++)
        printf(" %" PRId64, values[i]);
    printf("\n");
    fflush(stdout);
}

int main(int argc, char **argv)
{
    int64_t values[COUNT] = {0};
    gw_client *client;
    gw_tensor *counts;
    if (argc != 3)
        return 2;
    must(gw_connect(NULL, &client));
    int64_t base = strtoll(argv[1], NULL, 10), rank = gw_rank(client);
    must(gw_declare(client, "counts", GW_I64, 1, &(uint64_t){COUNT}, "rule=average", &counts));
    must(gw_init(counts, values));
    while (gw_step(counts) < strtoull(argv[2], NULL, 10)) {
        for (int64_t i = 0; i < COUNT; i++)
            values[i] = base + rank * i;
        must(gw_exchange(counts, values, (double)(1 + 2 * rank), values, NULL));
    }
    print(values);
    must(gw_close(client));
    return 0;
}
