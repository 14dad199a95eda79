"""Checkpoints of a job whose optimizer runs on the trainers."""

import json
import signal
import sys
import textwrap

import pytest
from harness import assert_mentions, relay
from harness.job import free_port
from prelude import full

pytestmark = pytest.mark.unsanitized

# It steps as gradwire.torch does. The state is the sum of the mean gradients so far, 3 a step, and
# the servers have it only as it was last written.
LOCAL = """
class Local:
    def __init__(self, job, number=1, what="the state of Muon"):
        self.job, self.what, self.state, one = job, what, full(0), full(0, 1)
        self.w = job.declare(f"w{number}", self.state, rule="average")
        self.count = job.declare(f".gradwire.{number}.count", one, rule="average")
        self.vote, self.done = (
            job.declare(f".gradwire.scratch.{number}.{name}", full(0, 1), rule="average")
            for name in ("vote", "done")
        )
        self.steps, self.uploads = int(one[0]), 0
        assert (self.state == 3 * self.steps).all(), (self.steps, self.state[0])
        job._set_unsaved(what)
        job._observers.append(self)

    def upload(self):
        self.uploads += 1
        for each in self.job._observers:
            each.w.write(each.state)

    def step(self, after_applying=lambda: None):
        job = self.job
        self.w.stage(full(GRAD))
        uploads = RANK == 0 and job._save_wanted()
        if uploads:
            self.upload()
        if self.vote.exchange(full(uploads, 1))[0]:
            job._set_unsaved(None)
        self.steps += 1
        closing = self.count.push(full(self.steps, 1), wait=False), self.w.discard(wait=False)
        for request in closing:
            request.wait()
        after_applying()
        self.state += 3
        job._set_unsaved(self.what)
        self.done.push(None, wait=False)

    def before_save(self):
        if self is self.job._observers[0]:
            self.upload()
            self.job._set_unsaved(None)

    def before_close(self):
        if RANK == 0:
            self.before_save()

    def after_iteration(self): ...
    def before_crash(self): ...
    def before_barrier(self): ...
    def after_barrier(self): ...

def die():
    os.kill(os.getpid(), signal.SIGKILL)

job = gradwire.connect()
"""
SAVING = {"checkpoint_dir": "saves", "checkpoint_keep": 0}


@pytest.fixture
def local(script):
    return lambda text: script(LOCAL + textwrap.dedent(text))


def manifests(job, directory="saves"):
    paths = sorted(job.directory.glob(f"{directory}/step-*/manifest.json"))
    return [json.loads(path.read_text()) for path in paths]


def saves(job, directory="saves"):
    """Each checkpoint's step, and whether it is whole."""
    return [(each["step"], not each["mid_iteration"]) for each in manifests(job, directory)]


def restored_steps(job, local, optimizers=1, **settings):
    """The trainers check that the state is that of the steps."""
    text = f"say(str({{Local(job, n + 1).steps for n in range({optimizers})}}))"
    return {r.text for r in job.train(local(text), **settings).reports("said")}.pop()


@pytest.mark.parametrize("optimizers", [1, 2])
@pytest.mark.parametrize("end", ["pass", "job.end_iteration()"])
def test_periodic_and_last_checkpoints_have_the_state_of_their_step(job, local, optimizers, end):
    trainer = local(f"""
        opts = [Local(job, n + 1) for n in range({optimizers})]
        {end}
        for _ in range(10):
            for opt in opts:
                opt.step()
            {end}
        assert opts[0].uploads <= 2
    """)
    job.train(trainer, checkpoint_every=4, **SAVING)
    assert saves(job) == [(4, True), (8, True), (10, True)]
    for step, path in zip((4, 8, 10), sorted(job.directory.glob("saves/step-*")), strict=True):
        assert restored_steps(job, local, optimizers, restore=path) == str({step})


def test_parameters_that_the_servers_update_are_saved_with_the_same_step(job, local):
    trainer = local("""
        opt, bias = Local(job), job.declare("bias", full(0), lr=1)
        assert (bias.pull() == -3 * opt.steps).all()
        say(str(opt.steps))
        for _ in range(opt.steps, 6):
            bias.stage(full(GRAD))
            opt.step(lambda: bias.apply())
    """)
    job.train(trainer, checkpoint_every=4, **SAVING)
    assert saves(job) == [(4, True), (6, True)]
    job.train(trainer, restore=min(job.directory.glob("saves/step-*"))).said("4", count=3)


def test_a_due_checkpoint_waits_for_an_iteration_that_ends_with_the_state_sent(job, local):
    trainer = local("""
        opt, wanted = Local(job), job._save_wanted
        job._save_wanted = lambda: opt.steps >= 6 and wanted()
        for _ in range(9):
            opt.step()
    """)
    job.train(trainer, checkpoint_every=4, **SAVING)
    assert saves(job) == [(6, True), (8, True), (9, True)]


@pytest.mark.parametrize(
    ("steps", "death"),
    [(4, "opt.step(die)"), (5, "opt.step(die)"), (4, "opt.step(); die()")],
    ids=["before_marking_again", "while_marked", "between_steps"],
)
def test_a_crash_is_saved_without_the_state_and_passed_over(job, local, steps, death):
    trainer = local(f"""
        opt = Local(job)
        for _ in range({steps}):
            opt.step()
        {death}
    """)
    settings = {"checkpoint_dir": "saves", "checkpoint_keep": 1}
    run = job.run(trainer, trainers=3, checkpoint_every=4, **settings).wait(1)
    assert_mentions(run.log.splitlines()[-1], "without the state of Muon", "--resume passes over")
    assert saves(job) == [(4, True), (steps + 1, False)]
    assert restored_steps(job, local, resume=True, **settings) == "{4}"


def test_a_crash_in_the_first_step_is_not_whole(job, local):
    assert_mentions(job.run(local("Local(job).step(die)"), **SAVING).wait(1).log, "of Muon")
    assert saves(job) == [(1, False)]
    (saved,) = job.directory.glob("saves/step-*")
    text = job.gradwire("checkpoint", "inspect", saved).wait().stdout
    assert "without a local optimizer's state" in text and "middle" not in text


def test_a_job_that_closes_without_sending_its_state_fails_and_names_all_of_it(job, local):
    trainer = local("""
        opts = Local(job), Local(job, 2, "the state of %s Shampoo")
        for opt in opts * 3:
            opt.step()
        job._observers.clear()
    """)
    last = job.run(trainer, **SAVING).wait(1).log.splitlines()[-1]
    assert_mentions(last, "its trainers finished", "the state of Muon and the state of %s Shampoo,")
    assert saves(job) == [(3, False)]


@pytest.mark.parametrize("last", [0, 1])
def test_one_rank_s_word_is_enough_whoever_closes_last(job, local, last):
    trainer = local(f"""
        opt = Local(job)
        for _ in range(3):
            opt.step()
        if RANK == {last}:
            await_file("go")
        job.close()
        say("closed")
    """)
    run = job.run(trainer, **SAVING)
    run.said("closed", count=2)
    job.release("go")
    run.wait()
    assert restored_steps(job, local, restore="saves") == "{3}"


def test_state_that_was_sent_outlasts_a_dropped_backward_pass_and_dropped_tensors(job, local):
    trainer = local("""
        opt = Local(job)
        opt.step()
        opt.before_save()
        job.barrier()
        job._observers.clear()
        opt.w.stage(full(1))
        opt.w.discard()
        opt.w.drop(), opt.count.drop()
        job._set_unsaved(opt.what)
        job._set_unsaved(None)
    """)
    job.train(trainer, **SAVING)
    assert restored_steps(job, local, restore="saves") == "{1}"


def test_one_rank_saves_while_the_others_have_staged_the_next_step(job, local):
    trainer = local("""
        opt = Local(job)
        opt.step()
        opt.step()
        if RANK == 1:
            await_file("staged0"), await_file("staged2")
            job.checkpoint("asked")
        staging = opt.w.stage(full(1), wait=False)
        open(f"staged{RANK}", "w").close()
        staging.wait()
        opt.w.discard()
    """)
    job.train(trainer)
    assert saves(job, "asked") == [(2, True)]
    assert restored_steps(job, local, restore="asked") == "{2}"


def test_a_trainer_that_asks_for_a_save_while_marked_is_refused_by_name(job, local):
    trainer = local("""
        opt = Local(job)
        opt.step()
        job._observers.clear()
        if RANK == 0:
            with fails("BUSY", "the state of Muon"):
                job.checkpoint("asked")
        opt.step()
    """)
    job.train(trainer)
    assert not saves(job, "asked")


ENDLESS = """
    opt = Local(job)
    while True:
        opt.step()
        if opt.steps == 3:
            say("stepping")
"""


def test_an_operator_s_save_and_a_signal_s_wait_for_the_state(job, local):
    cluster = job.start(local(ENDLESS), **SAVING)
    cluster.trainers[0].said("stepping")
    job.gradwire("checkpoint", "save", "asked", coordinator=cluster.address).wait()
    cluster.coordinator.signal(signal.SIGTERM)
    cluster.coordinator.wait()
    for directory in ("asked", "saves"):
        [(step, whole)] = saves(job, directory)
        assert whole
        assert restored_steps(job, local, restore=directory) == str({step})


@pytest.mark.parametrize("steps", [2, 3], ids=["not_marked_again_yet", "marked"])
def test_an_operator_s_save_fails_by_name_if_the_trainers_stand_still(job, local, steps):
    trainer = local(f"""
        opt = Local(job)
        for _ in range({steps}):
            opt.step()
        opt.step(lambda: (say("still"), await_file("go")))
    """)
    limits = {"step_timeout": 3 * job.dead_after, "dead_after": job.dead_after}
    cluster = job.start(trainer, checkpoint_every=2, **limits, **SAVING)
    cluster.trainers[0].said("still")
    asked = job.gradwire("checkpoint", "save", "asked", coordinator=cluster.address)
    assert_mentions(asked.wait(1).log, "the state of Muon", "step_timeout")
    job.release("go")
    cluster.wait()
    assert saves(job) == [(2, True), (steps + 1, True)]


def test_clearing_the_mark_does_not_wait_for_a_push_that_waits_for_another_rank(pair):
    first, _, w, other = pair
    first._set_unsaved("the state of Muon")
    pushing = w.push(None, wait=False)
    first._set_unsaved(None)
    assert not pushing.done()
    other.push(None)
    pushing.wait()


@pytest.mark.tcp_only
def test_a_steady_loop_sends_the_coordinator_nothing_in_each_step(job, local):
    steps, port = 500, free_port()
    trainer = local(f"""
        opts = Local(job), Local(job, 2, "the state of Shampoo")
        for opt in opts * {steps}:
            opt.step()
    """)
    coordinator = job.coordinator(1, 1, listen=f"127.0.0.1:{port}", **SAVING)
    job.server(coordinator.address)
    link = job.spawn("relay", [sys.executable, relay.__file__, port, 0])
    link.wait_for("relaying")
    job.trainer(f"127.0.0.2:{port}", 0, trainer).wait()
    link.signal(signal.SIGUSR1)
    shortest_frame = 8
    assert int(link.wait_for(r"sent (\d+)")[1]) < 2 * steps * shortest_frame


def test_clearing_the_mark_waits_for_earlier_writes(solo):
    values = full(1, 1 << 22)
    w = solo.declare("w", values)
    solo._set_unsaved("the state of Muon")
    writing = w.write(values, wait=False)
    solo._set_unsaved(None)
    assert writing.done()
