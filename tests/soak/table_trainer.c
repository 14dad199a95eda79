/*
 * The trainer of `tests/soak/soak --tables`. It steps a synchronous and an asynchronous table until
 * SIGTERM, and checks every row that it pulls.
 *
 * A row has a count for each rank, which only that rank's pushes change, and then their sum. In a
 * synchronous step the pushers share out SHARES between them. Ids that are used once come with each
 * push, and must expire if the servers' memory is to stay level.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tests/soak/ballot.h"
#include "tests/soak/life.h"

enum { LASTING = 1500, FLEETING = 100, IDS = LASTING + FLEETING, SHARES = 12, HIGHEST = 1000 };

typedef struct row {
    float counts[RANKS], sum;
} row;

typedef struct table {
    const char *name, *settings;
    gw_tensor *handle;
    uint64_t step;
    uint64_t ids[IDS];
    row rows[IDS], before[IDS];
    size_t pushed;
    uint64_t pushed_ids[2 * IDS];
    row grads[2 * IDS];
} table;

static void expect(bool holds, const table *t, size_t index, const char *problem)
{
    if (!holds)
        quit(EXIT_WRONG, "wrong row: id %" PRIu64 " of %s at step %" PRIu64 ": %s", t->ids[index],
             t->name, gw_step(t->handle), problem);
}

static void pull(table *t, size_t count)
{
    memcpy(t->before, t->rows, sizeof t->rows);
    must(gw_pull_rows(t->handle, t->ids, count, t->rows->counts, NULL));
    for (size_t i = 0; i < count; i++) {
        float sum = 0;
        for (int rank = 0; rank < RANKS; rank++)
            sum += t->rows[i].counts[rank];
        expect(sum == t->rows[i].sum, t, i, "no whole pushes add up to that");
    }
}

static void add_gradient(table *t, size_t index, float rise)
{
    t->pushed_ids[t->pushed] = t->ids[index];
    t->grads[t->pushed] = (row){.sum = -rise};
    t->grads[t->pushed++].counts[gw_rank(client)] = -rise;
}

static void push(table *t)
{
    must(gw_push_rows(t->handle, t->pushed_ids, t->pushed, t->grads->counts, 1, NULL));
    t->pushed = 0;
}

static void print_digest(table *t, const char *kind)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < LASTING; i++)
        for (int rank = 0; rank < RANKS; rank++)
            digest = digest * 1000003 + (uint64_t)t->rows[i].counts[rank];
    t->step = gw_step(t->handle);
    printf("%s %s %" PRIu64 " %016" PRIx64 "\n", kind, t->name, t->step, digest);
}

static void check_shares(const table *t, size_t index)
{
    const row *now = &t->rows[index], *before = &t->before[index];
    float own = now->counts[gw_rank(client)] - before->counts[gw_rank(client)];
    expect(own > 0 && now->sum - before->sum == SHARES, t, index, "the push did not count");
    for (int rank = 0; rank < RANKS; rank++) {
        float rise = now->counts[rank] - before->counts[rank];
        expect(rise == 0 || rise == own, t, index, "the pushes did not count alike");
    }
}

/* A replacement may skip steps at first, and can then judge no rise. */
static void step_together(table *t, uint64_t life, uint64_t turn)
{
    for (size_t i = LASTING; i < IDS; i++)
        t->ids[i] = life << 48 | turn << 8 | (i - LASTING);
    for (size_t i = 0; i < (size_t)2 * IDS; i++)
        add_gradient(t, i % IDS, SHARES / 2.0f);
    push(t);
    pull(t, IDS);
    for (size_t i = 0; i < LASTING && turn && gw_step(t->handle) == t->step + 1; i++)
        check_shares(t, i);
    for (size_t i = LASTING; i < IDS; i++) {
        float own = t->rows[i].counts[gw_rank(client)];
        expect(own == t->rows[i].sum && own >= (float)SHARES / RANKS && own <= SHARES, t, i,
               "a new row does not have just this push");
    }
    print_digest(t, "step");
}

/* The last push of this rank's dead holder may land at any time before the first of this one. */
static void step_alone(table *t, uint64_t turn)
{
    int rank = gw_rank(client);
    size_t stride = 1 + turn % 7;
    for (size_t i = 0; i < LASTING; i += stride)
        add_gradient(t, i, t->rows[i].counts[rank] < HIGHEST ? 1 : -HIGHEST);
    push(t);
    pull(t, LASTING);
    for (size_t i = 0; turn && i < LASTING; i++) {
        float was = t->before[i].counts[rank], rise = was < HIGHEST ? 1 : -HIGHEST;
        expect(t->rows[i].counts[rank] == was + (i % stride ? 0 : rise), t, i,
               "the push did not count exactly once");
    }
    printf("step %s %" PRIu64 " any\n", t->name, gw_step(t->handle));
}

static void declare(table *t)
{
    for (size_t i = 0; i < LASTING; i++)
        t->ids[i] = i % 2 ? 0 - i : i;
    must(gw_declare_table(client, t->name, sizeof(row) / sizeof(float), t->settings, &t->handle));
    pull(t, LASTING);
}

int main(int argc, char **argv)
{
    static table together = {.name = "together", .settings = "lr=1 init=zeros expire_after=20"};
    static table alone = {.name = "alone", .settings = "lr=1 init=zeros mode=async staleness=2"};
    soak_life life = life_begin(argc, argv);
    declare(&together);
    print_digest(&together, "first");
    declare(&alone);
    for (uint64_t turn = 0; !finishing; turn++) {
        step_together(&together, life.number, turn);
        step_alone(&alone, turn);
        fflush(stdout);
        usleep(life.pause);
    }
    return life_end();
}
