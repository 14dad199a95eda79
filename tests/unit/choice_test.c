/*
 * The choice of NICs, on a host that hwloc reads from a file. CPUs 0 and 1 have one host bridge,
 * with mlx5_0 and a GPU under one port and mlx5_1 under another. CPUs 2 and 3 have mlx5_2 and
 * mlx5_3, on a bridge each.
 */
#include "common/base/list.h"
#include "common/config/device_names.h"
#include "common/transport/rdma/choice.h"
#include "tests/unit/check.h"

enum { NICS = 4 };
static gw_topology *topology;

static void read_host(const char *variable, const char *value)
{
    gw_error err;
    CHECK(setenv(variable, value, 1) == 0);
    CHECK_THAT(!gw_topology_open(&topology, &err), "%s", err.text);
    CHECK(unsetenv(variable) == 0);
}

static gw_locality device(const char *name)
{
    gw_locality locality;
    CHECK_THAT(gw_locality_of_device(topology, name, &locality), "no %s", name);
    return locality;
}

static gw_locality cpus(unsigned mask)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    for (unsigned cpu = 0; cpu < 8; cpu++)
        if (mask >> cpu & 1)
            CPU_SET(cpu, &set);
    return gw_locality_of_cpus(topology, &set);
}

static gw_distance apart(gw_locality a, gw_locality b)
{
    return gw_distance_between(&a, &b);
}

static void test_distances(void)
{
    gw_locality nowhere;
    CHECK(apart(device("0000:12:00.0"), device("mlx5_0")) == GW_SAME_SWITCH);
    CHECK(apart(device("12:00.0"), device("mlx5_1")) == GW_SAME_HOST_BRIDGE);
    CHECK(apart(device("00000000:12:00.0"), device("mlx5_2")) == GW_FAR);
    CHECK(apart(device("mlx5_2"), device("mlx5_3")) == GW_SAME_NODE);
    CHECK(apart(cpus(0x4), device("mlx5_3")) == GW_SAME_NODE);
    CHECK(apart(cpus(0x4), device("mlx5_0")) == GW_FAR);
    CHECK(apart(cpus(0x6), device("mlx5_0")) == GW_SAME_NODE);
    static const char *const absent[] = {"rxe0", "", "1:12:00.0", "12:00.1", "12:00.", "12:"};
    for (size_t i = 0; i < GW_LENGTH(absent); i++)
        CHECK_THAT(!gw_locality_of_device(topology, absent[i], &nowhere), "%s", absent[i]);
    CHECK(apart(nowhere, nowhere) == GW_FAR);
}

static gw_nic_facts nics[NICS];

/* `order` is the NICs' numbers, and `bound_to` a mask of CPUs, or 0. */
static void expect_plan(unsigned granted, uint32_t engine, uint32_t engines, const char *order,
                        unsigned bound_to)
{
    gw_locality process = cpus(granted), wanted = cpus(bound_to);
    gw_engine_plan plan = gw_plan_engine(nics, NICS, &process, engine, engines);
    for (size_t i = 0; i < NICS; i++)
        CHECK_THAT(plan.order[i] == order[i] - '0', "%u at %zu of %s", plan.order[i], i, order);
    CHECK_THAT(bound_to ? plan.bound && CPU_EQUAL(&plan.cpus, &wanted.cpus) : !plan.bound,
               "engine %u of %u on %#x", engine, engines, granted);
}

static void test_engines(void)
{
    for (int i = 0; i < NICS; i++)
        nics[i] =
            (gw_nic_facts){device((char[]){'m', 'l', 'x', '5', '_', (char)('0' + i), 0}), 200};
    CHECK(gw_fast_nics(nics, NICS) == 4);
    expect_plan(0xf, 0, 4, "0123", 0x3);
    expect_plan(0xf, 1, 4, "1023", 0x3);
    expect_plan(0xf, 3, 4, "3201", 0xc);
    expect_plan(0xf, 6, 8, "2301", 0); /* four engines on two CPUs */
    expect_plan(0x8, 0, 1, "2301", 0x8);
    expect_plan(0xc, 2, 4, "0123", 0); /* it has no CPU there */

    nics[0].gbps = 100;
    CHECK(gw_fast_nics(nics, NICS) == 3);
    expect_plan(0xf, 0, 3, "1230", 0x3);
    expect_plan(0xf, 3, 4, "1230", 0x3);
}

static void test_a_host_with_no_devices_binds_nothing(void)
{
    for (int i = 0; i < NICS; i++) {
        nics[i].gbps = 0;
        CHECK(!gw_locality_of_device(topology, "mlx5_0", &nics[i].locality));
    }
    CHECK(apart(cpus(0x1), cpus(0x2)) == GW_SAME_PACKAGE);
    expect_plan(0xf, 2, 4, "2301", 0);
}

static gw_path_facts paths[2 * NICS];

static gw_path_choice expect_path(uint32_t turn, uint32_t address, uint32_t nic, bool on_fallback)
{
    gw_path_choice choice = gw_choose_path(paths, GW_LENGTH(paths), turn);
    CHECK(choice.path);
    CHECK_THAT(choice.path->address == address && choice.path->nic == nic &&
                   choice.on_fallback == on_fallback,
               "went from %u to %u, not from %u to %u", choice.path->nic, choice.path->address, nic,
               address);
    return choice;
}

static void start_from(gw_locality trainer)
{
    for (uint32_t i = 0; i < GW_LENGTH(paths); i++)
        paths[i] = (gw_path_facts){.nic = i % NICS,
                                   .address = i / NICS,
                                   .routed = true,
                                   .gbps = 200,
                                   .distance = apart(trainer, nics[i % NICS].locality)};
}

static void test_lanes_take_the_nearest_and_spread_over_equals(void)
{
    start_from(device("12:00.0"));
    paths[0].lanes = 9;
    expect_path(1, 0, 0, false);
    paths[0].gbps = 25;
    expect_path(0, 0, 1, false);

    start_from(cpus(0xc));
    expect_path(0, 0, 2, false);
    expect_path(1, 0, 3, false);
    paths[2].lanes = 1;
    expect_path(0, 0, 3, false);
    paths[2].routed = paths[3].routed = false;
    expect_path(0, 0, 0, false);
}

static void test_lanes_go_round_trouble(void)
{
    start_from(cpus(0xc));
    paths[2].down = true;
    expect_path(0, 0, 3, false);
    paths[3].failed_at = 7;
    paths[0].suspect = paths[1].suspect = paths[7].suspect = true;
    CHECK(expect_path(0, 1, 2, true).fresh == 6);

    for (uint32_t i = 0; i < GW_LENGTH(paths); i++)
        paths[i].failed_at = 20 - i;
    CHECK(expect_path(0, 1, 3, true).fresh == 0);

    start_from(cpus(0xc));
    for (uint32_t i = 0; i < GW_LENGTH(paths); i++)
        paths[i].routed = false;
    expect_path(0, 0, 2, false);
    paths[5].routed = paths[5].down = true;
    CHECK(!gw_choose_path(paths, GW_LENGTH(paths), 0).path);
}

static void test_device_lists(void)
{
    CHECK(gw_device_named("", "mlx5_0", 1) && gw_device_named("a,mlx5_0", "mlx5_0", 2));
    CHECK(gw_device_named("mlx5_0:2,a", "mlx5_0", 2) && !gw_device_named("mlx5_0:2", "mlx5_0", 1));
    CHECK(!gw_device_named("mlx5_10", "mlx5_1", 1));
    static const char *const malformed[] = {",", "a,", "a:", "a:0", "a:256", "a:1x", "a b", ":1"};
    for (size_t i = 0; i < GW_LENGTH(malformed); i++) {
        const char *list = malformed[i];
        CHECK_THAT(!gw_device_name_next(&list, &(gw_device_name){0}), "%s", malformed[i]);
    }
}

int main(void)
{
    read_host("HWLOC_XMLFILE", GW_FIXTURES "/four-nics.xml");
    test_distances();
    test_engines();
    test_lanes_take_the_nearest_and_spread_over_equals();
    test_lanes_go_round_trouble();
    gw_topology_close(topology);
    read_host("HWLOC_SYNTHETIC", "package:1 numa:2 pu:1");
    test_a_host_with_no_devices_binds_nothing();
    gw_topology_close(topology);
    test_device_lists();
    return 0;
}
