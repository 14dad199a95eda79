/*
 * The coordinator's stored state. `state_test --write tests/fixtures/state-vN` makes the fixtures
 * of the present format, in that directory and beside it. Those of a release must never change.
 */
#include "common/config/options.h"
#include "server/coordinator/log/stored.h"
#include "server/metastore/backend.h"
#include "tests/unit/state_support.h"

enum { JOB = 0x10b, SERVER = 2, MEMBERS = 3 };

/* ---- A job in the middle of everything ---- */

typedef struct peer {
    gw_conn conn;
    unsigned got[GW_MSG_LIMIT];
    double reduced;
    gw_declaration created[4]; /* by tensor, without their texts */
} peer;

static void on_send(gw_conn *conn, const gw_msg *msg, const gw_payload *payload)
{
    peer *p = GW_OWNER(conn, peer, conn);
    (void)payload;
    p->got[msg->type]++;
    if (msg->type == GW_MSG_CREATE && msg->declaration.tensor < GW_LENGTH(p->created))
        p->created[msg->declaration.tensor] = msg->declaration;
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

static void settle(bench *b, gw_state_backend *backend)
{
    gw_error err;
    while (b->writing) {
        gw_buf segment = {0};
        gw_segment_make(gw_buf_bytes(&b->records), b->whole, b->segments, &(size_t){0}, &segment);
        CHECK(!backend || !backend->put(backend, 1, b->segments, gw_buf_bytes(&segment), 0, &err));
        b->segments++;
        gw_buf_free(&segment);
        b->writing = false;
        gw_coordinator_kept(b->coordinator);
    }
}

static gw_msg barrier_with(const double *number)
{
    return (gw_msg){.type = GW_MSG_BARRIER,
                    .barrier = {.count = 1, .numbers = {number, sizeof *number}}};
}

static void play(bench *b, peer *peers, gw_state_backend *backend)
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
    settle(b, backend);
    say(&peers[0], declare);
    say(&peers[SERVER],
        (gw_msg){.type = GW_MSG_CREATED, .outcome.id = b->coordinator->job.view.epoch << 32});
    say(&peers[1], (gw_msg){.type = GW_MSG_ATTACH, .save.list = {"mine", 4}});
    say(&peers[0], barrier_with(&(double){40}));
    say(&peers[0], (gw_msg){.type = GW_MSG_SAVE, .save = {.id = 4, .text = "/saved"}});
    gw_coordinator_stored(b->coordinator, "/saved/.staging",
                          &(gw_error){.status = GW_OK, .text = ""});
    settle(b, backend);
}

/* ---- A job that restores, in which every setting of a tensor has another value somewhere ---- */

static const struct {
    const char *name, *declared, *set;
    gw_dtype dtype;
    bool sparse;
} restored[] = {
    {"sgd",
     "rule=sgd lr=0.5 weight_decay=0.25 momentum=0.75 nesterov=true schedule=step step_size=3 "
     "gamma=0.125 warmup=2 clip_norm=4 group=all nonfinite=skip wire=bf16 deterministic=true",
     "lr=0.375 nesterov=false dampening=0.0625", GW_F32, false},
    {"adam",
     "rule=adamw betas=0.5,0.625 eps=1e-3 amsgrad=true maximize=true schedule=poly steps=90 "
     "lr_end=1e-5 power=2 priority=6 quorum=1 compress=int8",
     "steps=95", GW_F16, false},
    {"rows",
     "rule=adagrad lr_decay=0.3 initial_accumulator_value=0.2 rowwise=true init=uniform "
     "init_scale=0.7 seed=11 admit_after=12 expire_after=13 max_memory=1GiB mode=async staleness=5",
     "", GW_F32, true},
};

enum { RESTORED = GW_LENGTH(restored), RESTORED_STEP = 30 };

static gw_ckpt_tensor restored_tensor(size_t i)
{
    gw_ckpt_tensor t = {.spec = {.name = restored[i].name,
                                 .dtype = restored[i].dtype,
                                 .ndim = restored[i].sparse ? 1 : 2,
                                 .shape = {8, restored[i].sparse ? 0 : 300},
                                 .sparse = restored[i].sparse},
                        .step = RESTORED_STEP - i};
    gw_error err;
    CHECK_THAT(!gw_options_parse(restored[i].declared, &t.spec.options, &err), "%s", err.text);
    gw_options in_force = t.spec.options;
    CHECK(!gw_options_change(restored[i].set, &in_force, &(gw_row_set){0}, &err));
    t.hyper = in_force.hyper;
    return t;
}

/* Its first write is from before the second server has joined, and so has no view. */
static void play_restore(bench *b, peer *peers, gw_state_backend *backend)
{
    gw_ckpt_tensor tensors[RESTORED];
    gw_error err;
    for (size_t i = 0; i < RESTORED; i++)
        tensors[i] = restored_tensor(i);
    bench_init(b);
    CHECK(!gw_settings_parse(&b->settings, "servers=2 trainers=2 replicas=2", &err));
    gw_manifest manifest = {.step = RESTORED_STEP, .tensor_count = RESTORED, .tensors = tensors};
    CHECK(!gw_coordinator_new(&(gw_coordinator_config){.host = &b->host,
                                                       .settings = &b->settings,
                                                       .log = &b->log,
                                                       .now = &b->now,
                                                       .job = JOB,
                                                       .restore = &manifest,
                                                       .restore_path = "/saved/step-30"},
                              &b->coordinator, &err));
    join(b, peers, SERVER, 0, 0);
    settle(b, backend);
    for (uint32_t i = 0; i <= MEMBERS; i++)
        if (i != SERVER)
            join(b, peers, i, 0, 0);
    settle(b, backend);
}

/* ---- A job with stored arrays ---- */

static void call_by_name(bench *b, peer *trainer, gw_array_verb verb, const char *name,
                         uint64_t elements)
{
    say(trainer, (gw_msg){.type = GW_MSG_BY_NAME,
                          .declaration = {.kind = verb,
                                          .spec = {.name = name, .ndim = 1, .shape = {elements}},
                                          .text = "frozen"}});
    CHECK(b->coordinator->job.phase == GW_RUNNING);
}

static void confirm_creation(bench *b, peer *peers, uint32_t id)
{
    say(&peers[SERVER],
        (gw_msg){.type = GW_MSG_CREATED, .outcome.id = b->coordinator->job.view.epoch << 32 | id});
}

/* Rank 0 has put "frozen", tied it and begun to put "buffer". Rank 1 is taking "frozen" over. */
static void play_arrays(bench *b, peer *peers, gw_state_backend *backend)
{
    gw_msg declare = {
        .type = GW_MSG_DECLARE,
        .declaration = {.id = 2, .spec = {.name = "frozen", .ndim = 1, .shape = {13}}}};
    gw_error err;
    bench_init(b);
    CHECK(!gw_settings_parse(&b->settings, "servers=1 trainers=2", &err));
    CHECK(!gw_options_parse("", &declare.declaration.spec.options, &err));
    CHECK(!bench_start(b, JOB, (gw_bytes){0}, &err));
    for (uint32_t i = 0; i < MEMBERS; i++)
        join(b, peers, i, 0, 0);
    settle(b, backend);
    call_by_name(b, &peers[0], GW_ARRAY_PUT, "frozen", 13);
    confirm_creation(b, peers, 0);
    call_by_name(b, &peers[0], GW_ARRAY_COMMIT, "frozen", 13);
    call_by_name(b, &peers[0], GW_ARRAY_ALIAS, "tied", 0);
    say(&peers[1], declare);
    confirm_creation(b, peers, 2);
    call_by_name(b, &peers[0], GW_ARRAY_PUT, "buffer", 1 << 20);
    settle(b, backend);
}

static void write_fixture(const char *directory, const char *suffix,
                          void (*scene)(bench *, peer *, gw_state_backend *))
{
    static bench b;
    static gw_settings settings;
    peer peers[MEMBERS + 1];
    gw_state_backend *backend;
    gw_error err;
    snprintf(settings.server.state_dir, sizeof settings.server.state_dir, "%s%s", directory,
             suffix);
    CHECK_THAT(!gw_directory_backend_open(&settings, &backend, &err), "%s", err.text);
    scene(&b, peers, backend);
    backend->close(backend);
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
    CHECK(b.settings.job.dead_after == 7 * GW_SECOND && b.settings.job.trainers == 2);
    gw_coordinator *c = b.coordinator;
    const gw_entry *entry = gw_entry_at(&c->catalog, 0);
    gw_options declared;
    gw_error err;
    CHECK(!gw_options_parse("rule=adam lr=0.25", &declared, &err));
    CHECK(entry && !strcmp(entry->spec.name, "w") && entry->spec.shape[0] == 13);
    CHECK(!gw_options_diff(&entry->spec.options, &declared));
    CHECK(!gw_options_diff(&entry->original, &declared));
    CHECK(entry->uses[0].holds && !entry->uses[1].holds);
    CHECK(!strcmp(c->job.view.servers[0].address, "node:18601") &&
          c->members.servers[0].pid == 7002);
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

static void check_restored(const gw_spec *spec, size_t i)
{
    gw_spec expected = restored_tensor(i).spec;
    CHECK(spec->dtype == expected.dtype && spec->sparse == expected.sparse);
    CHECK(spec->ndim == expected.ndim && !memcmp(spec->shape, expected.shape, sizeof spec->shape));
    CHECK(!gw_options_diff(&spec->options, &expected.options));
}

/* The fixture is that of play_restore(). */
static void a_restore_begins_from_a_state_with_no_view(const char *fixture)
{
    static bench b;
    peer peers[MEMBERS + 1];
    recover(&b, fixture_segments(fixture, 1));
    gw_coordinator *c = b.coordinator;
    CHECK(!c->job.placed && !strcmp(c->catalog.restore.path, "/saved/step-30"));
    CHECK(c->contents.step == RESTORED_STEP &&
          c->job.view.servers[0].host == gw_host_number("node"));
    gw_coordinator_resume(c, 0, false);
    for (uint32_t i = 0; i <= MEMBERS; i++)
        join(&b, peers, i, i == SERVER ? JOB : 0, 0);
    settle(&b, NULL);
    CHECK(c->job.view.engine_count == 2 && peers[SERVER].got[GW_MSG_CREATE] == RESTORED);
    for (size_t i = 0; i < RESTORED; i++) {
        const gw_declaration *created = &peers[SERVER].created[i];
        gw_ckpt_tensor saved = restored_tensor(i);
        check_restored(&created->spec, i);
        CHECK(created->step == saved.step && gw_hyper_equal(&created->hyper, &saved.hyper));
    }
    bench_free(&b);
}

static void backups_and_tensors_that_are_being_made_are_kept(const char *fixture)
{
    static bench b, live;
    peer peers[MEMBERS + 1];
    recover(&b, fixture_state(fixture));
    play_restore(&live, peers, NULL);
    const gw_coordinator *c = b.coordinator;
    const gw_view *view = &live.coordinator->job.view;
    CHECK(c->job.phase == GW_RESTORING && c->catalog.restore.loading == RESTORED &&
          view->followers[0][0].roles);
    CHECK(!memcmp(c->job.view.owners, view->owners, sizeof view->owners));
    CHECK(!memcmp(c->job.view.followers, view->followers, sizeof view->followers));
    CHECK(c->job.view.trainers[1].presence == GW_LIVE && c->job.view.trainers[1].initial);
    for (size_t i = 0; i < RESTORED; i++) {
        const gw_entry *entry = gw_entry_at(&c->catalog, i);
        check_restored(&entry->spec, i);
        CHECK(!strcmp(entry->spec.name, restored[i].name));
        CHECK(!gw_options_diff(&entry->original, &entry->spec.options));
        CHECK(entry->state == GW_MAKING && entry->unanswered == 2 && gw_linked(&entry->waiting));
    }
    bench_free(&live);
    bench_free(&b);
}

static void its_fixtures_open(const char *fixture, uint32_t protocol)
{
    char restoring[64];
    snprintf(restoring, sizeof restoring, "%s-restoring", fixture);
    it_goes_on_where_it_stopped(fixture_state(fixture), protocol);
    a_restore_begins_from_a_state_with_no_view(restoring);
    backups_and_tensors_that_are_being_made_are_kept(restoring);
}

static gw_buf played_state(void)
{
    static bench b;
    peer peers[MEMBERS];
    gw_buf state = {0};
    play(&b, peers, NULL);
    b.coordinator->job.last_checkpoint_id = 77;
    gw_state_write(b.coordinator, &state);
    bench_free(&b);
    return state;
}

/* Replaces the first run of these bytes with another of the same length. */
static gw_buf altered(gw_buf state, const char *from, const char *to, size_t size)
{
    void *at = memmem(state.data, state.size, from, size);
    CHECK(at);
    memcpy(at, to, size);
    return state;
}

static void a_state_of_another_protocol_opens_without_its_messages(void)
{
    const char ours[] = {2, 1, GW_PROTOCOL}, other[] = {2, 1, GW_PROTOCOL + 1}; /* in the origin */
    it_goes_on_where_it_stopped(altered(played_state(), ours, other, sizeof ours), GW_PROTOCOL + 1);
}

static void a_setting_that_a_state_lacks_has_its_default(void)
{
    static bench b;
    /* The list then gives gamma's value to power, and does not name gamma. */
    recover(&b, altered(played_state(), "gamma", "power", sizeof "gamma"));
    const gw_hyper *hyper = &gw_entry_at(&b.coordinator->catalog, 0)->spec.options.hyper;
    CHECK(hyper->gamma == 0.1 && hyper->power == 0.1);
    bench_free(&b);
}

static void the_parent_of_the_next_checkpoint_is_kept(void)
{
    static bench b;
    recover(&b, played_state());
    CHECK(b.coordinator->job.last_checkpoint_id == 77);
    bench_free(&b);
}

static void a_flush_is_kept_before_its_trainer_has_ended_an_iteration(void)
{
    static bench b;
    peer peers[MEMBERS];
    gw_tensor_step reached = {0, 1};
    gw_buf state = {0};
    play(&b, peers, NULL);
    say(&peers[0], (gw_msg){.type = GW_MSG_UNSAVED, .save.text = "momentum"});
    say(&peers[0], (gw_msg){.type = GW_MSG_FLUSHED, .save.list = {&reached, sizeof reached}});
    gw_state_write(b.coordinator, &state);
    bench_free(&b);
    recover(&b, state);
    gw_entry *entry = gw_entry_at(&b.coordinator->catalog, 0);
    entry->in_snapshot = true;
    entry->snapshot.step = 1;
    CHECK(!gw_unsaved_lacking(&b.coordinator->unsaved));
    entry->snapshot.step = 2;
    CHECK(gw_unsaved_lacking(&b.coordinator->unsaved));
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
    say(&peers[MEMBERS],
        (gw_msg){.type = GW_MSG_NO_ROOM,
                 .move = {.epoch = b.coordinator->job.view.epoch, .text = "full"}});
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
    gw_contents_reset(&b.coordinator->contents);
    say(&peers[SERVER],
        (gw_msg){.type = GW_MSG_CREATED,
                 .outcome = {b.coordinator->job.view.epoch << 32 | 1, GW_ERR_LIMIT, "full"}});
    gw_contents_choose(&b.coordinator->contents, &cut);
    CHECK(gw_entry_at(&b.coordinator->catalog, 1)->state == GW_UNMADE && !cut.size);
    bench_free(&b);
}

static void puts_go_on_after_a_takeover_and_use_no_more_ids(void)
{
    static bench b;
    peer peers[MEMBERS];
    recover(&b, fixture_state("state-v2-arrays"));
    gw_coordinator *c = b.coordinator;
    const gw_entry *frozen = gw_catalog_follow(&c->catalog, gw_catalog_find(&c->catalog, "tied"));
    CHECK(frozen->spec.stored && frozen->leased &&
          frozen->successor == gw_entry_at(&c->catalog, 2));
    CHECK(!gw_catalog_find(&c->catalog, "buffer"));
    gw_coordinator_resume(c, 0, false);
    for (uint32_t i = 0; i < MEMBERS; i++)
        join(&b, peers, i, JOB, c->members.trainers[i].channel.acked);
    settle(&b, NULL);
    for (int turn = 0; turn < 20; turn++) {
        uint32_t id = c->catalog.calls[0].in_use - 1;
        CHECK(gw_entry_at(&c->catalog, id)->serial > frozen->serial);
        confirm_creation(&b, peers, id);
        call_by_name(&b, &peers[0], GW_ARRAY_COMMIT, "buffer", 1 << 20);
        CHECK(gw_catalog_find(&c->catalog, "buffer") == gw_entry_at(&c->catalog, id));
        call_by_name(&b, &peers[0], GW_ARRAY_PUT, "buffer", 1 << 20);
    }
    CHECK(gw_entry_count(&c->catalog) == 5);
    bench_free(&b);
}

/* Three writes, of which the second is whole and takes three segments; those in `absent` are lost.
 */
static gw_status assemble(unsigned absent, size_t *size)
{
    static const struct {
        uint32_t size;
        bool whole;
    } writes[] = {{10, true}, {2 * GW_SEGMENT_RECORDS + 100, true}, {1, false}};
    static uint8_t records[3 * GW_SEGMENT_RECORDS];
    gw_segment_reader segments = {0};
    gw_buf segment = {0};
    gw_error err;
    for (size_t i = 0, number = 0; i < GW_LENGTH(writes); i++) {
        for (size_t done = 0; done < writes[i].size; number++) {
            gw_segment_make((gw_bytes){records, writes[i].size}, writes[i].whole, number, &done,
                            &segment);
            if (!(absent >> number & 1))
                gw_segment_reader_add(&segments, number, "it", gw_buf_bytes(&segment));
        }
    }
    gw_status status = gw_segment_reader_end(&segments, &err);
    *size = segments.state.size;
    gw_buf_free(&segments.state);
    gw_buf_free(&segment);
    return status;
}

static void a_write_counts_whole_or_not_at_all(void)
{
    size_t size;
    CHECK(!assemble(0x00, &size) && size == 2 * GW_SEGMENT_RECORDS + 101);
    CHECK(!assemble(0x01, &size) && size == 2 * GW_SEGMENT_RECORDS + 101);
    CHECK(!assemble(0x18, &size) && size == 10);
    CHECK(!assemble(0x1d, &size) && size == 0);
    for (unsigned lost = 0x02; lost <= 0x08; lost <<= 1)
        CHECK(assemble(lost, &size) == GW_ERR_STORAGE);
    CHECK(assemble(0x0f, &size) == GW_ERR_STORAGE);
}

int main(int argc, char **argv)
{
    if (argc == 3 && !strcmp(argv[1], "--write")) {
        write_fixture(argv[2], "", play);
        write_fixture(argv[2], "-restoring", play_restore);
        write_fixture(argv[2], "-arrays", play_arrays);
        return 0;
    }
    a_write_counts_whole_or_not_at_all();
    nothing_is_said_until_it_is_stored();
    a_long_drain_is_answered_once_that_is_stored();
    a_table_that_is_refused_during_a_save_is_left_out();
    it_goes_on_where_it_stopped(played_state(), GW_PROTOCOL);
    its_fixtures_open("state-v1", 3);
    its_fixtures_open("state-v2", 4);
    a_state_of_another_protocol_opens_without_its_messages();
    a_setting_that_a_state_lacks_has_its_default();
    the_parent_of_the_next_checkpoint_is_kept();
    a_flush_is_kept_before_its_trainer_has_ended_an_iteration();
    puts_go_on_after_a_takeover_and_use_no_more_ids();
    return 0;
}
