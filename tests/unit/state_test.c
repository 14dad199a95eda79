/*
 * The coordinator's stored state. `state_test --write DIRECTORY` makes the fixture of a new format
 * or protocol; that of a released one must never change.
 */
#include "server/keeper/vault.h"
#include "tests/unit/state_support.h"

enum { JOB = 0x10b, SERVER = 2, MEMBERS = 3 };

/* ---- A job in the middle of everything ---- */

typedef struct peer {
    gw_conn conn;
    unsigned got[GW_MSG_LIMIT];
    double reduced;
} peer;

static void on_send(gw_conn *conn, const gw_msg *msg, const gw_cargo *cargo)
{
    peer *p = GW_OWNER(conn, peer, conn);
    (void)cargo;
    p->got[msg->type]++;
    if (msg->type == GW_MSG_RELEASE && msg->barrier.numbers.size)
        memcpy(&p->reduced, msg->barrier.numbers.data, sizeof p->reduced);
}

static void on_close(gw_conn *conn)
{
    (void)conn;
}

static void say(peer *p, gw_msg msg)
{
    p->conn.events->message(p->conn.owner, &msg);
}

static void call(bench *b, peer *p)
{
    static const gw_transport_ops ops = {.send = on_send, .close = on_close};
    *p = (peer){.conn.ops = &ops};
    gw_coordinator_accept(b->coordinator, &p->conn);
}

static void join(bench *b, peer *peers, uint32_t index, uint64_t job, uint64_t received)
{
    call(b, &peers[index]);
    say(&peers[index], (gw_msg){.type = GW_MSG_JOIN,
                                .join = {.job = job,
                                         .process = 100 + index,
                                         .received = received,
                                         .patience = 60 * GW_SECOND,
                                         .role = index >= SERVER,
                                         .rank = index,
                                         .pid = 7000 + index,
                                         .engines = 1,
                                         .host = "node",
                                         .address = "node:18601",
                                         .settings = ""}});
}

static void settle(bench *b, gw_vault *vault)
{
    static uint64_t number;
    gw_error err;
    while (b->writing) {
        gw_buf piece = {0};
        gw_piece_make(gw_buf_bytes(&b->records), b->whole, number, &(size_t){0}, &piece);
        CHECK(!vault || !vault->put(vault, 1, number++, gw_buf_bytes(&piece), 0, &err));
        gw_buf_free(&piece);
        b->writing = false;
        gw_coordinator_kept(b->coordinator);
    }
}

static gw_msg barrier_with(const double *number)
{
    return (gw_msg){.type = GW_MSG_BARRIER,
                    .barrier = {.count = 1, .numbers = {number, sizeof *number}}};
}

static void play(bench *b, peer peers[MEMBERS], gw_vault *vault)
{
    gw_msg declare = {.type = GW_MSG_DECLARE,
                      .declaration = {.id = 2, .spec = {.name = "w", .ndim = 1, .shape = {13}}}};
    gw_error err;
    bench_init(b);
    CHECK(!gw_settings_parse(
        &b->settings, "servers=1 trainers=2 dead_after=7s coordinator_wait=1min token=secret",
        &err));
    CHECK(!gw_options_parse("rule=adam lr=0.25", &declare.declaration.spec.options, &err));
    CHECK(!bench_start(b, JOB, (gw_bytes){0}, &err));
    for (uint32_t i = 0; i < MEMBERS; i++)
        join(b, peers, i, 0, 0);
    settle(b, vault);
    say(&peers[0], declare);
    say(&peers[SERVER],
        (gw_msg){.type = GW_MSG_CREATED, .outcome.id = b->coordinator->view.epoch << 32});
    say(&peers[1], (gw_msg){.type = GW_MSG_ATTACH, .save.list = {"mine", 4}});
    say(&peers[0], barrier_with(&(double){40}));
    say(&peers[0], (gw_msg){.type = GW_MSG_SAVE, .save = {.id = 4, .text = "/saved"}});
    gw_coordinator_stored(b->coordinator, "/saved/.staging", &(gw_error){GW_OK, ""});
    settle(b, vault);
}

static void write_fixture(const char *directory)
{
    static bench b;
    static gw_settings settings;
    peer peers[MEMBERS];
    gw_vault *vault;
    gw_error err;
    snprintf(settings.state_dir, sizeof settings.state_dir, "%s", directory);
    CHECK_THAT(!gw_vault_in_directory(&settings, &vault, &err), "%s", err.text);
    play(&b, peers, vault);
    vault->close(vault);
    bench_free(&b);
}

/* ---- Tests ---- */

static void recover(bench *b, gw_buf state)
{
    uint64_t job;
    gw_error err;
    bench_init(b);
    CHECK_THAT(!gw_state_origin(gw_buf_bytes(&state), &b->settings, &job, &err) &&
                   !bench_start(b, job, gw_buf_bytes(&state), &err),
               "%s", err.text);
    CHECK(job == JOB && !memmem(state.data, state.size, "secret", 6));
    gw_buf_free(&state);
}

/* The state is that of play(). Messages are kept only if it was stored under this protocol. */
static void it_goes_on_where_it_stopped(gw_buf state, uint32_t protocol)
{
    static bench b;
    peer peers[MEMBERS];
    bool has_messages = protocol == GW_PROTOCOL;
    recover(&b, state);
    CHECK(b.settings.dead_after == 7 * GW_SECOND && b.settings.trainers == 2);
    gw_coordinator *c = b.coordinator;
    const gw_entry *entry = gw_entry_at(c, 0);
    gw_options declared;
    gw_error err;
    CHECK(!gw_options_parse("rule=adam lr=0.25", &declared, &err));
    CHECK(entry && !strcmp(entry->spec.name, "w") && entry->spec.shape[0] == 13);
    CHECK(!gw_options_diff(&entry->spec.options, &declared));
    CHECK(!gw_options_diff(&entry->original, &declared));
    CHECK(entry->stakes[0].holds && !entry->stakes[1].holds);
    CHECK(!strcmp(c->view.servers[0].address, "node:18601") && c->servers[0].pid == 7002);
    CHECK(!memcmp(gw_coordinator_attached(c, 1).data, "mine", 4));

    gw_coordinator_resume(c, 0, false);
    for (uint32_t i = 0; i < MEMBERS; i++)
        join(&b, peers, i, JOB, has_messages && i == 0); /* rank 0 has had its view */
    settle(&b, NULL);
    CHECK(peers[0].got[GW_MSG_DECLARED] == has_messages && !peers[0].got[GW_MSG_VIEW]);
    CHECK(peers[SERVER].got[GW_MSG_FREEZE] == has_messages && c->saver.again);
    say(&peers[1], barrier_with(&(double){2}));
    settle(&b, NULL);
    CHECK(peers[0].reduced == 42 && peers[1].reduced == 42);
    bench_free(&b);
}

static gw_buf played_state(void)
{
    static bench b;
    peer peers[MEMBERS];
    gw_buf state = {0};
    play(&b, peers, NULL);
    b.coordinator->saver.parent = 77;
    gw_state_write(b.coordinator, &state);
    bench_free(&b);
    return state;
}

static void the_parent_of_the_next_checkpoint_is_kept(void)
{
    static bench b;
    recover(&b, played_state());
    CHECK(b.coordinator->saver.parent == 77);
    bench_free(&b);
}

static void nothing_is_said_until_it_is_stored(void)
{
    static bench b;
    peer peers[MEMBERS];
    play(&b, peers, NULL);
    unsigned views = peers[SERVER].got[GW_MSG_VIEW];
    say(&peers[1], gw_outcome_msg(GW_MSG_LEAVE, GW_OK, ""));
    join(&b, peers, 0, JOB, 0);
    gw_coordinator_tick(b.coordinator);
    CHECK(peers[SERVER].got[GW_MSG_HEARTBEAT] == 1 && peers[SERVER].got[GW_MSG_VIEW] == views);
    CHECK(!peers[1].got[GW_MSG_END] && !peers[0].got[GW_MSG_ADMIT]);
    settle(&b, NULL);
    CHECK(peers[SERVER].got[GW_MSG_VIEW] == views + 1);
    CHECK(peers[1].got[GW_MSG_END] == 1 && peers[0].got[GW_MSG_ADMIT] == 1);

    gw_coordinator_fail(b.coordinator, GW_ERR_JOB, "deposed, and unaware of it");
    b.now += 60 * GW_SECOND;
    gw_coordinator_tick(b.coordinator);
    CHECK(!peers[0].got[GW_MSG_END] && !peers[SERVER].got[GW_MSG_END]);
    CHECK(!gw_coordinator_outcome(b.coordinator)->everyone_knows);
    bench_free(&b);
}

static void a_long_drain_is_answered_once_that_is_stored(void)
{
    static bench b;
    peer peers[MEMBERS + 1], asker;
    play(&b, peers, NULL);
    join(&b, peers, MEMBERS, 0, 0);
    settle(&b, NULL);
    call(&b, &asker);
    say(&asker, gw_outcome_msg(GW_MSG_DRAIN, GW_OK, "0"));
    settle(&b, NULL);
    b.now += 600 * GW_SECOND;
    say(&peers[MEMBERS], (gw_msg){.type = GW_MSG_NO_ROOM,
                                  .move = {.epoch = b.coordinator->view.epoch, .text = "full"}});
    CHECK(!asker.got[GW_MSG_END]);
    settle(&b, NULL);
    CHECK(asker.got[GW_MSG_END] == 1);
    bench_free(&b);
}

static void a_table_that_is_refused_during_a_save_is_left_out(void)
{
    static bench b;
    peer peers[MEMBERS];
    gw_buf cut = {0};
    gw_error err;
    gw_msg declare = {
        .type = GW_MSG_DECLARE,
        .declaration = {.id = 5, .spec = {.name = "t", .ndim = 1, .shape = {8}, .sparse = true}}};
    play(&b, peers, NULL);
    CHECK(!gw_options_parse("", &declare.declaration.spec.options, &err));
    say(&peers[1], declare);
    gw_contents_reset(b.coordinator);
    say(&peers[SERVER],
        (gw_msg){.type = GW_MSG_CREATED,
                 .outcome = {b.coordinator->view.epoch << 32 | 1, GW_ERR_LIMIT, "full"}});
    gw_contents_choose(b.coordinator, &cut);
    CHECK(gw_entry_at(b.coordinator, 1)->state == GW_UNMADE && !cut.size);
    bench_free(&b);
}

/* Three writes, of which the second is whole and takes three pieces; those in `absent` are lost. */
static gw_status assemble(unsigned absent, size_t *size)
{
    static const struct {
        uint32_t size;
        bool whole;
    } writes[] = {{10, true}, {2 * GW_PIECE_RECORDS + 100, true}, {1, false}};
    static uint8_t records[3 * GW_PIECE_RECORDS];
    gw_assembly pieces = {0};
    gw_buf piece = {0};
    gw_error err;
    for (size_t i = 0, number = 0; i < GW_LENGTH(writes); i++) {
        for (size_t done = 0; done < writes[i].size; number++) {
            gw_piece_make((gw_bytes){records, writes[i].size}, writes[i].whole, number, &done,
                          &piece);
            if (!(absent >> number & 1))
                gw_assembly_add(&pieces, number, "it", gw_buf_bytes(&piece));
        }
    }
    gw_status status = gw_assembly_end(&pieces, &err);
    *size = pieces.state.size;
    gw_buf_free(&pieces.state);
    gw_buf_free(&piece);
    return status;
}

static void a_write_counts_whole_or_not_at_all(void)
{
    size_t size;
    CHECK(!assemble(0x00, &size) && size == 2 * GW_PIECE_RECORDS + 101);
    CHECK(!assemble(0x01, &size) && size == 2 * GW_PIECE_RECORDS + 101);
    CHECK(!assemble(0x18, &size) && size == 10);
    CHECK(!assemble(0x1d, &size) && size == 0);
    for (unsigned lost = 0x02; lost <= 0x08; lost <<= 1)
        CHECK(assemble(lost, &size) == GW_ERR_STORAGE);
    CHECK(assemble(0x0f, &size) == GW_ERR_STORAGE);
}

int main(int argc, char **argv)
{
    if (argc == 3 && !strcmp(argv[1], "--write")) {
        write_fixture(argv[2]);
        return 0;
    }
    a_write_counts_whole_or_not_at_all();
    nothing_is_said_until_it_is_stored();
    a_long_drain_is_answered_once_that_is_stored();
    a_table_that_is_refused_during_a_save_is_left_out();
    it_goes_on_where_it_stopped(played_state(), GW_PROTOCOL);
    it_goes_on_where_it_stopped(fixture_state("state-v1"), 3);
    the_parent_of_the_next_checkpoint_is_kept();
    return 0;
}
