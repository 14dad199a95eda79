/* Where partitions go as servers come and go. */
#include "server/coordinator/members/layout.h"

#include "common/base/list.h"
#include "common/base/random.h"
#include "tests/unit/check.h"

#define ALL UINT32_MAX

static gw_view_server servers[32];
static gw_view view;

static void add_server(uint32_t engines, uint64_t host)
{
    servers[view.server_count++] = (gw_view_server){.engines = engines, .host = host};
    view.engine_count += engines;
}

static const gw_view_server *server_of(uint32_t engine)
{
    uint32_t index;
    return &servers[gw_view_server_of(&view, engine, &index)];
}

/* Lets every copy finish, until nothing is left to do. Returns how many copies were made. */
static uint32_t settle(uint32_t replicas, bool protected)
{
    uint32_t copies = 0;
    for (int epochs = 0; gw_layout_advance(&view, replicas); epochs++) {
        gw_layout_counts counts = gw_layout_count(&view, ALL);
        CHECK(epochs < 12);
        CHECK(!protected || !counts.unprotected);
        CHECK(!counts.copying || !gw_layout_advance(&view, replicas));
        copies += counts.copying;
        gw_layout_note_synced(&view, ALL, ALL);
    }
    return copies;
}

static void start(uint32_t count, uint32_t engines, uint32_t replicas)
{
    view = (gw_view){.servers = servers};
    for (uint32_t i = 0; i < count; i++)
        add_server(engines, i);
    gw_view_place(&view);
    settle(replicas, false);
}

static uint32_t serving(uint64_t *hosts)
{
    uint32_t count = 0;
    *hosts = 0;
    for (const gw_view_server *s = servers; s < servers + view.server_count; s++) {
        count += s->state == GW_SERVING;
        *hosts |= (uint64_t)(s->state == GW_SERVING) << s->host;
    }
    return count;
}

static void check_layout(uint32_t replicas)
{
    static uint32_t owned[GW_PARTITIONS];
    uint32_t least = GW_PARTITIONS, most = 0;
    uint64_t hosts;
    bool backed = serving(&hosts) > 1 && replicas > 1;
    memset(owned, 0, sizeof owned);
    for (uint32_t partition = 0; partition < GW_PARTITIONS; partition++) {
        const gw_view_follower *f = view.followers[partition];
        const gw_view_server *owner = server_of(view.owners[partition]);
        const gw_view_server *backup = server_of(f->engine);
        owned[view.owners[partition]]++;
        CHECK(owner->state == GW_SERVING && !f[1].roles);
        CHECK(f->roles == (backed ? GW_FOLLOWS | GW_SYNCED : 0));
        CHECK(!backed || (backup != owner && backup->state == GW_SERVING));
        CHECK(!backed || backup->host != owner->host || __builtin_popcountll(hosts) == 1);
    }
    for (uint32_t engine = 0; engine < view.engine_count; engine++) {
        least = server_of(engine)->state == GW_SERVING ? GW_MIN(least, owned[engine]) : least;
        most = GW_MAX(most, owned[engine]);
    }
    CHECK(most - least <= 1);
}

static void test_only_what_must_move_is_copied(void)
{
    start(3, 2, 1);
    add_server(2, 3);
    CHECK(settle(1, false) == GW_PARTITIONS / 4);
    servers[0].state = GW_DRAINING;
    CHECK(settle(1, false) == GW_PARTITIONS / 4);
    check_layout(1);

    start(2, 1, 2);
    add_server(1, 2);
    add_server(1, 3);
    CHECK(settle(2, true) == GW_PARTITIONS); /* half of the two copies */
    servers[1].state = GW_DRAINING;
    CHECK(settle(2, true) <= GW_PARTITIONS / 2 + 32);
    check_layout(2);
}

static void test_the_survivors_share_a_failover(void)
{
    start(5, 1, 2);
    servers[2].state = GW_GONE;
    CHECK(gw_layout_repair(&view) == 0);
    for (uint32_t i = 0; i < 5; i++)
        CHECK(gw_layout_count(&view, i).owned <= GW_PARTITIONS / 4 + 64);
    servers[3].state = GW_GONE;
    CHECK(gw_layout_repair(&view) > 0);
}

static void change_at_random(uint64_t dice, uint32_t replicas)
{
    uint64_t hosts;
    gw_view_server *chosen = &servers[dice / 3 % view.server_count];
    bool spare = chosen->state == GW_SERVING && serving(&hosts) > 1;
    bool dies = spare && replicas > 1 && dice % 3 == 1;
    bool protected = replicas > 1 && serving(&hosts) > 2 && !dies;
    if (dies) {
        chosen->state = GW_GONE;
        CHECK(gw_layout_repair(&view) == 0);
    } else if (spare && dice % 3) {
        chosen->state = GW_DRAINING;
    } else {
        add_server(1 + (uint32_t)(dice >> 20) % 3, (dice >> 30) % 4);
    }
    settle(replicas, protected);
    check_layout(replicas);
    chosen->state = chosen->state == GW_DRAINING ? GW_GONE : chosen->state;
}

static void test_any_history_ends_even_and_protected(void)
{
    for (uint64_t seed = 1; seed <= 16; seed++) {
        uint32_t replicas = 1 + (seed % 4 > 0);
        start(1 + (uint32_t)seed % 3, 1 + (uint32_t)seed % 2, replicas);
        for (uint64_t i = 0; i < 14; i++)
            change_at_random(gw_mix(seed * 100 + i), replicas);
    }
}

int main(void)
{
    test_only_what_must_move_is_copied();
    test_the_survivors_share_a_failover();
    test_any_history_ends_even_and_protected();
    return 0;
}
