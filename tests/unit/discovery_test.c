/* Which addresses a member tries when it has lost its coordinator. */
#include "common/proto/discovery.h"
#include "tests/unit/check.h"

static bool tries(gw_discovery *discovery, const char *host)
{
    for (int attempt = 0; attempt < 2 * GW_MAX_STANDBYS; attempt++)
        if (strcmp(gw_discovery_next(discovery, "given:1").host, host) == 0)
            return true;
    return false;
}

static void learn(gw_discovery *discovery, const char *standbys)
{
    gw_discovery_update(discovery, &(gw_join){.address = "first:1", .settings = standbys});
}

int main(void)
{
    gw_discovery discovery = {0};
    learn(&discovery, "a:1 b:1");
    CHECK(tries(&discovery, "a") && tries(&discovery, "b") && tries(&discovery, "given"));

    learn(&discovery, "b:1");
    CHECK(!tries(&discovery, "a") && tries(&discovery, "b"));

    learn(&discovery, ""); /* b was evicted, and is the only one that could take over */
    CHECK(tries(&discovery, "b"));
    return 0;
}
