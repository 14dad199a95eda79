/* The table of settings that refuse each other: what it refuses, when, and in which words. */
#include "common/config/conflicts.h"

#include "common/base/list.h"
#include "common/config/options.h"
#include "tests/unit/check.h"

typedef struct example {
    const char *settings;
    gw_check_time time;  /* the only time at which it is refused */
    const char *message; /* NULL if it never is */
} example;

static void check_example(const example *e, gw_features features, uint32_t times)
{
    gw_error err;
    CHECK_THAT(!gw_conflicts_check(features, times & ~e->time, &err), "%s: %s", e->settings,
               err.text);
    if (!e->message)
        return;
    CHECK_THAT(gw_conflicts_check(features, e->time, &err) == GW_ERR_INVALID, "%s", e->settings);
    CHECK_HAS(err.text, e->message);
}

static void test_jobs(void)
{
    static const example examples[] = {
        {"mode=rounds quorum=2 round_time=1 window=1MiB", 0, NULL},
        {"mode=async staleness=0 replicas=2 max_trainers=9 etcd=x coordinator_wait=99", 0, NULL},
        {"tls=false tls_cert=a", GW_CHECK_PROCESS, "tls=false cannot go with tls_cert"},
        {"mode=rounds max_trainers=3", GW_CHECK_PROCESS, "max_trainers cannot go with mode=rounds"},
        {"mode=rounds replicas=2", GW_CHECK_PROCESS, "replicas=2 cannot go with mode=rounds"},
        {"quorum=1 deterministic=1", GW_CHECK_PROCESS, "deterministic=true cannot go with quorum"},
        {"mode=async deterministic=1", GW_CHECK_PROCESS, "cannot go with deterministic=true,"},
        {"window=1MiB", GW_CHECK_WHOLE_JOB, "window is for mode=rounds"},
        {"mode=rounds round_time=1", GW_CHECK_WHOLE_JOB, "round_time needs quorum"},
        {"staleness=0", GW_CHECK_WHOLE_JOB, "staleness is for mode=async"},
        {"coordinator_wait=99", GW_CHECK_COORDINATOR, "needs etcd or state_dir"},
        {"etcd=x state_dir=y", GW_CHECK_COORDINATOR, "etcd cannot go with state_dir"},
        {"site_list=x state_dir=y", GW_CHECK_COORDINATOR, "site_list cannot go with state_dir"},
    };
    for (const example *e = examples; e < examples + GW_LENGTH(examples); e++) {
        gw_settings settings;
        gw_error err;
        gw_settings_init(&settings);
        CHECK_THAT(!gw_settings_parse(&settings, e->settings, &err), "%s", err.text);
        check_example(e, gw_features_of_job(&settings), GW_CHECK_ALL_OF_JOB);
    }
}

static void check_tensor(gw_spec spec, const example *e)
{
    gw_row_set named = 0;
    gw_error err;
    spec.options = *gw_options_defaults(GW_RULE_SGD);
    CHECK_THAT(!gw_schema_parse(&gw_options_table, &spec.options, e->settings, &named, &err), "%s",
               err.text);
    check_example(e, gw_features_of_spec(&spec), GW_CHECK_ALL_OF_TENSOR);
}

static void test_dense_tensors(void)
{
    static const example examples[] = {
        {"clip_norm=1 group=g nonfinite=skip wire=bf16 deterministic=1", 0, NULL},
        {"mode=rounds compress=int8 quorum=2", 0, NULL},
        {"nonfinite=pass", GW_CHECK_OPTIONS, "nonfinite=pass is for rule=average"},
        {"rule=average nonfinite=pass group=g", GW_CHECK_OPTIONS, "cannot go with group:"},
        {"mode=async quorum=1", GW_CHECK_OPTIONS, "with quorum=0"},
        {"mode=async deterministic=1", GW_CHECK_OPTIONS, "with deterministic=false"},
        {"mode=async nonfinite=skip", GW_CHECK_OPTIONS, "nonfinite=skip cannot go with mode=async"},
        {"quorum=1 clip_norm=1", GW_CHECK_OPTIONS, "clip_norm cannot go with quorum"},
        {"quorum=1 deterministic=1", GW_CHECK_OPTIONS, "deterministic=true cannot go with quorum"},
        {"staleness=1", GW_CHECK_SPEC, "staleness is for mode=async"},
        {"compress=int8", GW_CHECK_DECLARATION, "compress is for mode=rounds"},
        {"mode=rounds wire=fp16", GW_CHECK_DECLARATION, "wire cannot go with mode=rounds"},
    };
    for (const example *e = examples; e < examples + GW_LENGTH(examples); e++)
        check_tensor((gw_spec){.dtype = GW_F32}, e);
}

static void test_types_and_tables(void)
{
    const gw_spec integers = {.dtype = GW_I64}, half = {.dtype = GW_F16};
    const gw_spec table = {.dtype = GW_F32, .sparse = true};
    check_tensor(integers, &(example){"mode=rounds rule=average", 0, NULL});
    check_tensor(integers, &(example){"mode=rounds", GW_CHECK_SPEC, "needs rule=average"});
    check_tensor(integers, &(example){"rule=average", GW_CHECK_DECLARATION, "is for mode=rounds"});
    check_tensor(integers,
                 &(example){"mode=rounds rule=average compress=int8", GW_CHECK_DECLARATION,
                            "compress cannot go with the type GW_I64"});
    check_tensor(half, &(example){"wire=bf16", GW_CHECK_SPEC, "wire is for fp32 tensors"});
    check_tensor(table, &(example){"mode=rounds", GW_CHECK_SPEC, "a table cannot go with"});
}

int main(void)
{
    test_jobs();
    test_dense_tensors();
    test_types_and_tables();
    return 0;
}
