/* A bucket against a plain model of it, while copies of it are held; and rows' initial values. */
#include <math.h>

#include "common/config/options.h"
#include "server/optim/rows.h"
#include "server/store/bucket.h"
#include "tests/unit/check.h"

enum { IDS = 3000, WIDTH = 40, MOST_IN_LIST = 400 };

static gw_error err;

static gw_status take(gw_heap *heap, size_t bytes, bool published, gw_span *span, gw_error *why)
{
    (void)heap, (void)published, (void)why;
    *span = (gw_span){malloc(bytes), NULL};
    CHECK(span->data);
    return GW_OK;
}

static void give(gw_heap *heap, gw_span span)
{
    (void)heap;
    free(span.data);
}

static uint64_t draw(uint64_t bound)
{
    static uint64_t state;
    return gw_mix(state++) % bound;
}

/* ---- The model. Its rule is sgd with lr=1 from zeros, and a row's floats are all equal. ---- */

typedef struct entry {
    bool has_row;
    float value;
    uint64_t count, pushed;
} entry;

typedef struct model {
    entry entries[IDS];
    uint64_t step;
} model;

typedef struct rig {
    gw_heap heap;
    gw_store store;
    gw_spec spec;
    gw_buckets all;
    gw_bucket bucket;
    model now, then;
    gw_bucket_image image; /* of `then` */
    uint64_t ids[IDS];
    float rows[IDS * WIDTH];
    unsigned stalls;
} rig;

static entry *look_up(const rig *r, model *m, uint64_t id)
{
    entry *e = &m->entries[id];
    uint64_t period = r->spec.options.sparse.expire_after;
    if (period && m->step - e->pushed >= period)
        *e = (entry){.pushed = m->step};
    return e;
}

/* The ids in use drift, so that old ones expire. */
static gw_row_list draw_list(rig *r)
{
    gw_row_list list = {0, r->ids, r->rows};
    uint64_t id = r->now.step * 7 + draw(500), stride = 1 + draw(5);
    for (uint64_t count = draw(MOST_IN_LIST); list.count < count; list.count++, id += stride) {
        list.ids[list.count] = id % IDS;
        for (size_t i = 0; i < WIDTH; i++)
            list.rows[list.count * WIDTH + i] = (float)(1 + id % 3);
    }
    return list;
}

static void compare(rig *r, gw_bucket *bucket, model *m, uint64_t step)
{
    uint64_t rows = 0;
    for (uint64_t id = 0; id < IDS; id++)
        r->ids[id] = id;
    gw_bucket_read(bucket, &(gw_row_list){IDS, r->ids, r->rows}, step, 0);
    for (uint64_t id = 0; id < IDS; id++) {
        const entry *e = look_up(r, m, id);
        rows += e->has_row;
        CHECK_THAT(r->rows[id * WIDTH] == e->value && r->rows[id * WIDTH + WIDTH - 1] == e->value,
                   "id %u has %g, not %g, at step %u", (unsigned)id, r->rows[id * WIDTH], e->value,
                   (unsigned)m->step);
    }
    CHECK(gw_bucket_count(bucket, step) == rows);
}

/* The copy is at another step, and its ages pass 2^32. */
static void check_and_release_image(rig *r)
{
    const uint64_t later = UINT32_MAX - 100;
    gw_buckets all;
    gw_bucket copy;
    gw_buckets_init(&all, &r->store, &r->spec);
    gw_bucket_init(&copy, &all);
    for (gw_record_set set = 0; set < GW_SET_COUNT; set++)
        for (size_t i = 0; i < r->image.sets[set].page_count; i++)
            CHECK(!gw_bucket_load(&copy, set, r->image.sets[set].pages[i], r->image.sets[set].count,
                                  later, &err));
    compare(r, &copy, &r->then, r->image.step + later);
    gw_bucket_free(&copy);
    gw_buckets_free(&all);
    gw_bucket_release(&r->store, &r->image);
    memset(&r->then, 0, sizeof r->then);
}

static void push(rig *r)
{
    gw_row_list list = draw_list(r);
    uint64_t step = r->now.step;
    if (gw_bucket_apply(&r->bucket, &list, &r->spec.options, step, step, &err)) {
        CHECK(err.status == GW_ERR_BUSY);
        r->stalls++;
        compare(r, &r->bucket, &r->now, step);
        check_and_release_image(r);
        return;
    }
    for (size_t i = 0; i < list.count; i++) {
        entry *e = look_up(r, &r->now, list.ids[i]);
        e->has_row |= ++e->count >= r->spec.options.sparse.admit_after;
        e->value -= e->has_row ? list.rows[i * WIDTH] : 0;
        e->pushed = step + 1;
    }
    r->now.step++;
}

static void write_rows(rig *r)
{
    gw_row_list list = draw_list(r);
    CHECK(!gw_bucket_write(&r->bucket, &list, r->now.step, &err));
    for (size_t i = 0; i < list.count; i++)
        r->now.entries[list.ids[i]] = (entry){true, list.rows[i * WIDTH], 0, r->now.step};
}

static void pull(rig *r)
{
    gw_row_list list = draw_list(r);
    if (r->spec.options.sparse.admit_after > 1 || r->store.retired_bytes)
        return;
    r->store.quota = UINT64_MAX / 2;
    CHECK(!gw_bucket_read(&r->bucket, &list, r->now.step, UINT64_MAX));
    r->store.quota = 0;
    for (size_t i = 0; i < list.count; i++) {
        entry *e = look_up(r, &r->now, list.ids[i]);
        *e = e->has_row ? *e : (entry){.has_row = true, .pushed = r->now.step};
    }
}

static rig *new_rig(const char *settings)
{
    rig *r = calloc(1, sizeof *r);
    CHECK(r && !gw_options_parse(settings, &r->spec.options, &err));
    r->spec.shape[0] = WIDTH;
    r->heap = (gw_heap){.take = take, .give = give};
    r->store.heap = &r->heap;
    gw_buckets_init(&r->all, &r->store, &r->spec);
    gw_bucket_init(&r->bucket, &r->all);
    return r;
}

static void free_rig(rig *r)
{
    gw_bucket_free(&r->bucket);
    CHECK(!gw_buckets_cost(&r->all) && !r->store.owned_bytes && !r->store.retired_bytes);
    gw_buckets_free(&r->all);
    gw_store_close(&r->store);
    free(r);
}

static void follows_the_model(const char *settings)
{
    rig *r = new_rig(settings);
    while (r->now.step < 1000) {
        uint64_t choice = draw(40);
        (choice == 0 ? write_rows : choice < 10 ? pull : push)(r);
        if (choice % 10 != 1)
            continue;
        compare(r, &r->bucket, &r->now, r->now.step);
        check_and_release_image(r);
        CHECK(gw_bucket_hold(&r->bucket, r->now.step, &r->image));
        r->then = r->now;
    }
    check_and_release_image(r);
    CHECK(r->stalls);
    free_rig(r);
}

static void expired_rows_give_their_memory_back(void)
{
    rig *r = new_rig("lr=1 init=zeros expire_after=10");
    uint64_t level = 0, next = 0;
    for (uint64_t step = 0; step < 1020; step++) {
        gw_row_list list = {step < 1000 ? MOST_IN_LIST : 0, r->ids, r->rows};
        for (size_t i = 0; i < list.count; i++)
            list.ids[i] = next++;
        CHECK(!gw_bucket_apply(&r->bucket, &list, &r->spec.options, step, step, &err));
        CHECK(r->all.counts[GW_SET_ROWS] <= 2 * 10 * MOST_IN_LIST);
        level = step < 100 ? GW_MAX(level, r->store.owned_bytes) : level;
        CHECK(r->store.owned_bytes <= level + level / 4);
    }
    CHECK(!r->all.counts[GW_SET_ROWS] && r->store.owned_bytes < level / 3);
    free_rig(r);
}

static void only_new_records_need_room(void)
{
    rig *r = new_rig("lr=1 init=zeros admit_after=2");
    uint64_t row = gw_record_cost(&r->all, GW_SET_ROWS);
    uint64_t candidate = gw_record_cost(&r->all, GW_SET_CANDIDATES);
    for (uint64_t step = 0; step < 2; step++) /* 1 gets a row, and 2 is about to */
        CHECK(!gw_bucket_apply(&r->bucket, &(gw_row_list){step + 1, (uint64_t[]){1, 2}, r->rows},
                               &r->spec.options, step, step, &err));
    const uint64_t rooms[] = {0, candidate, row + candidate - 1, row + candidate};
    const size_t refused[] = {2, 1, 1, 0};
    for (size_t i = 0; i < GW_LENGTH(rooms); i++) {
        gw_row_list list = {3, (uint64_t[]){3, 2, 1}, r->rows};
        r->rows[(size_t)2 * WIDTH] = 7;
        CHECK(gw_bucket_fit(&r->bucket, &list, 2, false, rooms[i]) == refused[i]);
        CHECK(list.ids[list.count - 1] == 1 && list.rows[(list.count - 1) * WIDTH] == 7);
    }
    free_rig(r);
}

/* ---- Initial values ---- */

static void initial_values_have_their_distribution(void)
{
    enum { ROWS = 20000 };
    gw_sparse_options normal = {GW_INIT_NORMAL, .init_scale = 2, .seed = 5}, uniform = normal;
    uniform.init = GW_INIT_UNIFORM;
    double sum = 0, squares = 0, neighbours = 0, count = ROWS * WIDTH;
    for (uint64_t id = 0; id < ROWS; id++) {
        float even[WIDTH], bell[WIDTH];
        gw_row_seed(&uniform, id, WIDTH, even);
        gw_row_seed(&normal, id, WIDTH, bell);
        for (size_t i = 0; i < WIDTH; i++) {
            CHECK(fabsf(even[i]) < 2 && fabs(erf(bell[i] / 2 / M_SQRT2) - even[i] / 2) < 1e-6);
            sum += bell[i];
            squares += (double)bell[i] * bell[i];
            neighbours += (double)bell[i] * bell[(i + 1) % WIDTH];
        }
    }
    CHECK(fabs(sum / count) < 0.01 && fabs(squares / count - 4) < 0.03);
    CHECK(fabs(neighbours / count) < 0.02);
}

/* A restored table must go on with the initial values that it had. */
static void initial_values_never_change(void)
{
    uint64_t digest = 0;
    for (uint64_t id = 0; id < 1000; id++) {
        float row[7], shorter[3];
        gw_sparse_options options = {id % 2, .init_scale = 0.01, .seed = id % 3};
        gw_row_seed(&options, 0 - id, GW_LENGTH(row), row);
        gw_row_seed(&options, 0 - id, GW_LENGTH(shorter), shorter);
        CHECK(row[2] == shorter[2]);
        for (size_t i = 0; i < GW_LENGTH(row); i++)
            digest = gw_mix(digest + gw_float_bits(row[i]));
    }
    CHECK_THAT(digest == UINT64_C(0x0e0bfc94b817865b), "%llx", (unsigned long long)digest);
}

int main(void)
{
    follows_the_model("lr=1 init=zeros");
    follows_the_model("lr=1 init=zeros expire_after=20");
    follows_the_model("lr=1 init=zeros admit_after=3");
    follows_the_model("lr=1 init=zeros admit_after=2 expire_after=9");
    expired_rows_give_their_memory_back();
    only_new_records_need_room();
    initial_values_have_their_distribution();
    initial_values_never_change();
    return 0;
}
