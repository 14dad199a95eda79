#include "common/config/conflicts.h"

#include "common/base/list.h"
#include "common/base/text.h"

/* Each feature, and how messages name it. Of several that a row matches, the first is named. */
#define FEATURES(X)                                                                                \
    X(SITE_LIST, "site_list")                                                                      \
    X(ASYNC, "mode=async")                                                                         \
    X(ROUNDS, "mode=rounds")                                                                       \
    X(QUORUM, "quorum")                                                                            \
    X(DETERMINISTIC, "deterministic=true")                                                         \
    X(STALENESS, "staleness")                                                                      \
    X(MAX_TRAINERS, "max_trainers")                                                                \
    X(REPLICAS, "replicas=2")                                                                      \
    X(ROUND_TIME, "round_time")                                                                    \
    X(STAGING_DIR, "staging_dir")                                                                  \
    X(WINDOW, "window")                                                                            \
    X(NO_TLS, "tls=false")                                                                         \
    X(TLS_CERT, "tls_cert")                                                                        \
    X(ETCD, "etcd")                                                                                \
    X(STATE_DIR, "state_dir")                                                                      \
    X(COORDINATOR_WAIT, "coordinator_wait")                                                        \
    X(AVERAGE, "rule=average")                                                                     \
    X(CLIP_NORM, "clip_norm")                                                                      \
    X(GROUP, "group")                                                                              \
    X(SKIP, "nonfinite=skip")                                                                      \
    X(WIRE, "wire")                                                                                \
    X(COMPRESS, "compress")                                                                        \
    X(FP32, "fp32 tensors")                                                                        \
    X(INTEGERS, "the type GW_I64")                                                                 \
    X(PASS, "nonfinite=pass")                                                                      \
    X(TABLE, "a table")

#define AS_NUMBER(id, name) NUMBER_OF_##id,
#define AS_BIT(id, name) id = 1 << NUMBER_OF_##id,
#define AS_NAME(id, name) name,

enum { FEATURES(AS_NUMBER) };
enum { FEATURES(AS_BIT) TWO_PHASES = CLIP_NORM | GROUP | SKIP };
static const char *const feature_names[] = {FEATURES(AS_NAME)};

/* NEEDS and IS_FOR differ only in their wording. */
typedef enum { EXCLUDES, NEEDS, IS_FOR } relation;

/* With any feature of `subject`, none of `object` is allowed, or one of them is required. */
typedef struct conflict {
    gw_check_time time;
    gw_features subject;
    relation relation;
    gw_features object;
    const char *advice; /* ends the sentence */
} conflict;

static const conflict conflicts[] = {
    {GW_CHECK_PROCESS, NO_TLS, EXCLUDES, TLS_CERT, "; unset one of them"},
    {GW_CHECK_WHOLE_JOB, ROUND_TIME | STAGING_DIR | WINDOW, IS_FOR, ROUNDS, ""},
    {GW_CHECK_WHOLE_JOB, ROUND_TIME, NEEDS, QUORUM, ": without one, a round waits for every site"},
    {GW_CHECK_PROCESS, MAX_TRAINERS, EXCLUDES, ROUNDS,
     ", where sites come and go under quorum; count them all in trainers"},
    {GW_CHECK_PROCESS, DETERMINISTIC, EXCLUDES, QUORUM, ", which lets timing choose who counts"},
    {GW_CHECK_PROCESS, ASYNC, EXCLUDES, QUORUM | DETERMINISTIC,
     ", since each push is applied as it arrives"},
    {GW_CHECK_WHOLE_JOB, STALENESS, IS_FOR, ASYNC, "; set that for the job, or both for a tensor"},
    {GW_CHECK_PROCESS, REPLICAS, EXCLUDES, ROUNDS,
     "; save every round instead, with checkpoint_dir and checkpoint_every=1"},
    {GW_CHECK_COORDINATOR, COORDINATOR_WAIT, NEEDS, ETCD | STATE_DIR,
     ", or no coordinator can come"},
    {GW_CHECK_COORDINATOR, ETCD, EXCLUDES, STATE_DIR, "; choose one of them"},
    {GW_CHECK_COORDINATOR, SITE_LIST | ROUNDS, EXCLUDES, ETCD | STATE_DIR,
     "; resume from a checkpoint instead"},

    {GW_CHECK_OPTIONS, PASS, IS_FOR, AVERAGE, ": a NaN would stay in the optimizer's state"},
    {GW_CHECK_OPTIONS, PASS, EXCLUDES, CLIP_NORM | GROUP, ": a NaN has no norm"},
    {GW_CHECK_OPTIONS, ASYNC, EXCLUDES, QUORUM,
     ", since each push is applied as it arrives; declare the tensor with quorum=0"},
    {GW_CHECK_OPTIONS, ASYNC, EXCLUDES, DETERMINISTIC,
     ", since each push is applied as it arrives; declare the tensor with deterministic=false"},
    {GW_CHECK_OPTIONS, TWO_PHASES, EXCLUDES, ASYNC,
     ", since it waits for every trainer; clip or check the gradient before the push"},
    {GW_CHECK_OPTIONS, TWO_PHASES, EXCLUDES, QUORUM,
     ", since it waits for every trainer; declare the tensor with quorum=0"},
    {GW_CHECK_OPTIONS, DETERMINISTIC, EXCLUDES, QUORUM, ", which lets timing choose who counts"},
    {GW_CHECK_SPEC, INTEGERS, NEEDS, AVERAGE, ""},
    {GW_CHECK_SPEC, WIRE, IS_FOR, FP32, "; other types travel as they are"},
    {GW_CHECK_SPEC, STALENESS, IS_FOR, ASYNC, "; set that too"},
    {GW_CHECK_SPEC, TABLE, EXCLUDES, ROUNDS,
     "; use a dense tensor, or start the job with mode=sync or mode=async"},
    {GW_CHECK_DECLARATION, COMPRESS | INTEGERS, IS_FOR, ROUNDS, ""},
    {GW_CHECK_DECLARATION, TWO_PHASES | WIRE, EXCLUDES, ROUNDS, ""},
    {GW_CHECK_DECLARATION, COMPRESS, EXCLUDES, INTEGERS | PASS, ""},
};

/* ---- Features ---- */

static gw_features when(bool condition, gw_features feature)
{
    return condition ? feature : 0;
}

static gw_features features_of_mode(uint32_t mode)
{
    return when(mode == GW_MODE_ASYNC, ASYNC) | when(mode == GW_MODE_ROUNDS, ROUNDS);
}

gw_features gw_features_of_job(const gw_settings *s)
{
    gw_features features = features_of_mode(s->job.mode);
    features |= when(s->job.quorum, QUORUM);
    features |= when(s->job.deterministic, DETERMINISTIC);
    features |= when(s->job.staleness, STALENESS);
    features |= when(s->job.max_trainers, MAX_TRAINERS);
    features |= when(s->job.replicas > 1, REPLICAS);
    features |= when(gw_settings_given(s, "round_time"), ROUND_TIME);
    features |= when(gw_settings_given(s, "staging_dir"), STAGING_DIR);
    features |= when(gw_settings_given(s, "window"), WINDOW);
    features |= when(gw_settings_given(s, "tls") && !s->net.tls, NO_TLS);
    features |= when(*s->net.tls_cert, TLS_CERT);
    features |= when(*s->server.etcd, ETCD);
    features |= when(*s->server.state_dir, STATE_DIR);
    features |= when(*s->server.site_list, SITE_LIST);
    features |= when(s->job.coordinator_wait, COORDINATOR_WAIT);
    return features;
}

gw_features gw_features_of_options(const gw_options *options)
{
    gw_features features = features_of_mode(options->mode);
    features |= when(options->quorum, QUORUM);
    features |= when(options->deterministic, DETERMINISTIC);
    features |= when(options->staleness, STALENESS);
    features |= when(options->rule == GW_RULE_AVERAGE, AVERAGE);
    features |= when(options->hyper.clip_norm > 0, CLIP_NORM);
    features |= when(*options->group, GROUP);
    features |= when(options->nonfinite == GW_NONFINITE_SKIP, SKIP);
    features |= when(options->nonfinite == GW_NONFINITE_PASS, PASS);
    features |= when(options->wire, WIRE);
    features |= when(options->compress, COMPRESS);
    return features;
}

gw_features gw_features_of_spec(const gw_spec *spec)
{
    return gw_features_of_options(&spec->options) | when(spec->dtype == GW_F32, FP32) |
           when(spec->dtype == GW_I64, INTEGERS) | when(spec->sparse, TABLE);
}

/* ---- Words ---- */

/* Appends "a", "a or b" or "a, b or c". */
static void list_features(gw_features features, char *out, size_t size)
{
    for (const char *before = ""; features;) {
        gw_append(out, size, "%s%s", before, feature_names[__builtin_ctzll(features)]);
        features &= features - 1;
        before = features & (features - 1) ? ", " : " or ";
    }
}

static void describe(const conflict *row, char *out, size_t size)
{
    static const char *const verbs[] = {
        [EXCLUDES] = "cannot go with", [NEEDS] = "needs", [IS_FOR] = "is for"};
    *out = '\0';
    list_features(row->subject, out, size);
    gw_append(out, size, " %s ", verbs[row->relation]);
    list_features(row->object, out, size);
    gw_append(out, size, "%s", row->advice);
}

static gw_features first_of(gw_features features)
{
    return features & -features;
}

gw_status gw_conflicts_check(gw_features features, uint32_t times, gw_error *err)
{
    for (const conflict *row = conflicts; row < conflicts + GW_LENGTH(conflicts); row++) {
        bool has_object = features & row->object;
        if (!(row->time & times) || !(features & row->subject) ||
            has_object != (row->relation == EXCLUDES))
            continue;
        conflict found = *row;
        found.subject = first_of(features & row->subject);
        found.object = has_object ? first_of(features & row->object) : row->object;
        char text[GW_ERROR_BYTES];
        describe(&found, text, sizeof text);
        return gw_fail(err, GW_ERR_INVALID, "%s", text);
    }
    return GW_OK;
}

bool gw_conflict_describe(uint32_t times, size_t index, char *out, size_t size)
{
    for (const conflict *row = conflicts; row < conflicts + GW_LENGTH(conflicts); row++) {
        if (row->time & times && !index--) {
            describe(row, out, size);
            return true;
        }
    }
    return false;
}
