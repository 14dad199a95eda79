/* A coordinator with no network and no store, for tests of its stored state. */
#ifndef GW_TESTS_STATE_SUPPORT_H
#define GW_TESTS_STATE_SUPPORT_H

#include "server/coordinator/control/modules.h"
#include "server/coordinator/coordinator.h"
#include "server/metastore/segments.h"
#include "tests/unit/check.h"

typedef struct bench {
    gw_coordinator_host host;
    gw_settings settings;
    gw_logger log;
    gw_time now;
    gw_coordinator *coordinator;
    bool writing, whole;
    gw_buf records;
    uint64_t segments; /* written so far */
} bench;

static inline void ignore_path(gw_coordinator_host *host, const char *path)
{
    (void)host, (void)path;
}

static inline void ignore_recall(gw_coordinator_host *host, const char *directory,
                                 const char *draft, uint64_t digest)
{
    (void)host, (void)directory, (void)draft, (void)digest;
}

static inline void note_write(gw_coordinator_host *host, gw_bytes records, bool whole)
{
    bench *b = GW_OWNER(host, bench, host);
    CHECK(!b->writing);
    b->writing = true;
    b->whole = whole;
    b->records.size = 0;
    gw_buf_add(&b->records, records.data, records.size);
}

static inline void bench_init(bench *b)
{
    *b = (bench){.host = {ignore_path, NULL, ignore_path, ignore_recall, note_write},
                 .now = 1000 * GW_SECOND};
    gw_settings_init(&b->settings);
}

static inline gw_status bench_start(bench *b, uint64_t job, gw_bytes state, gw_error *failure)
{
    return gw_coordinator_new(&(gw_coordinator_config){.host = &b->host,
                                                       .settings = &b->settings,
                                                       .log = &b->log,
                                                       .now = &b->now,
                                                       .job = job,
                                                       .state = state},
                              &b->coordinator, failure);
}

static inline void bench_free(bench *b)
{
    gw_coordinator_free(b->coordinator);
    gw_buf_free(&b->records);
}

/* A fixture is the contents of a state_dir, whose segments are numbered from 0. */
static inline gw_buf fixture_segments(const char *fixture, unsigned most)
{
    static uint8_t segment[GW_MAX_SEGMENT];
    gw_segment_reader segments = {0};
    gw_error failure;
    for (unsigned number = 0; number < most; number++) {
        char name[PATH_MAX];
        snprintf(name, sizeof name, GW_FIXTURES "/%s/state-%016x", fixture, number);
        FILE *file = fopen(name, "r");
        if (!file)
            break;
        gw_segment_reader_add(
            &segments, number, name,
            (gw_bytes){segment, (uint32_t)fread(segment, 1, sizeof segment, file)});
        fclose(file);
    }
    CHECK_THAT(!gw_segment_reader_end(&segments, &failure), "%s", failure.text);
    CHECK(segments.state.size);
    return segments.state;
}

static inline gw_buf fixture_state(const char *fixture)
{
    return fixture_segments(fixture, UINT_MAX);
}

#endif
