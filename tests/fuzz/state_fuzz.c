/* The coordinator's stored state: as one segment, and as the records of each format. */
#include "server/coordinator/log/stored.h"
#include "server/coordinator/status/report.h"
#include "server/metastore/format1.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/state_support.h"

enum { MOST_MEMBERS = 64 }; /* more only take longer to allocate */

/* Whatever is accepted must be fit to describe, to store again and to see out. */
static void go_on(bench *b)
{
    gw_coordinator_resume(b->coordinator, 0, false);
    for (int i = 0; i < 3; i++) {
        free(gw_status_json(b->coordinator));
        b->now += b->settings.job.dead_after;
        if (b->writing) {
            b->writing = false;
            gw_coordinator_kept(b->coordinator);
        }
        gw_coordinator_tick(b->coordinator);
    }
}

static void recover(gw_bytes state)
{
    static bench b;
    uint64_t job;
    gw_error err;
    bench_init(&b);
    if (!gw_state_origin(state, &b.settings, &job, &err) &&
        gw_rank_count(&b.settings) + b.settings.job.servers <= MOST_MEMBERS &&
        !bench_start(&b, job, state, &err))
        go_on(&b);
    bench_free(&b);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    gw_bytes input = {data, (uint32_t)size};
    gw_segment_reader segments = {0};
    gw_buf converted = {0};
    gw_error err;
    gw_segment_reader_add(&segments, 0, "the segment", input);
    if (gw_segment_reader_end(&segments, &err))
        check_refusal(&err, "the segment");
    gw_buf_free(&segments.state);

    recover(input);
    if (gw_format1_convert(input, &converted))
        recover(gw_buf_bytes(&converted));
    gw_buf_free(&converted);
    return 0;
}
