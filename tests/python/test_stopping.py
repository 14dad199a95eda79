"""PyTorch scripts that save when they are stopped, or when a peer dies."""

import os
import signal
import textwrap
import time

import pytest
from aftermath import committed, manifest_of

pytestmark = pytest.mark.unsanitized

torch = pytest.importorskip("torch")

# Far longer than any test waits, so that what ends has not merely run out of time.
LONG = "grace_period=1h"

WRAP = """
import time, torch, gradwire.torch
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
torch.manual_seed(0)
model = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(10)))
optimizer = gradwire.torch.DistributedOptimizer(torch.optim.AdamW(model.parameters()), model)

def step():
    optimizer.zero_grad()
    model(torch.ones(4, 2)).sum().backward()
    optimizer.step()

def save():
    if RANK == 0:
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "saved.pt")
"""


@pytest.fixture
def run(job, script):
    def start(text, **settings):
        command = script(WRAP + textwrap.dedent(text))
        return job.run(command, servers=1, trainers=2, faults=LONG, **settings)

    return start


def saved_step(job):
    """Checks that the file has what one process has after a whole number of steps."""
    saved = torch.load(job.directory / "saved.pt")
    (steps,) = {int(state["step"]) for state in saved["optimizer"]["state"].values()}
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(10)))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.ones(4, 2)).sum().backward()
        optimizer.step()
    torch.testing.assert_close(saved["model"], model.state_dict())
    torch.testing.assert_close(saved["optimizer"]["state"], optimizer.state_dict()["state"])
    return steps


@pytest.mark.parametrize("others", ["pass", "raise"], ids=["others_close", "others_abort"])
def test_rank_0_takes_its_time_to_save_after_ctrl_c(job, run, others):
    launcher = run(f"""
        try:
            step()
            say("trained")
            await_file("never")
        except KeyboardInterrupt:
            if RANK:
                {others}
            else:
                time.sleep(2)
                save()
                optimizer.job.checkpoint("mine")
    """)
    launcher.said("trained", count=2)
    os.killpg(launcher.pid, signal.SIGINT)
    launcher.wait(1)
    assert saved_step(job) == 1
    assert committed(job.directory / "mine")


@pytest.mark.parametrize("call", ["step()", "optimizer.job.barrier()"])
def test_ctrl_c_strikes_while_rank_0_waits_for_the_other(job, run, call):
    launcher = run(f"""
        step()
        if RANK:
            await_file("never")
        try:
            say("waiting")
            {call}
        except KeyboardInterrupt:
            save()
    """)
    launcher.said("waiting")
    time.sleep(0.3)  # the test holds whether or not it has got into the call by now
    launcher.signal(signal.SIGINT)
    launcher.wait(1)
    assert saved_step(job) == 1


def test_ctrl_c_between_the_updates_of_two_tensors_waits_for_the_last(job, run):
    run("""
        def interrupt_the_fifth_update(frame, event, called):
            if event == "c_call" and type(getattr(called, "__self__", None)).__name__ == "Handle":
                calls.append(called.__name__)
                if calls.count("start") == 5 and called.__name__ == "start":
                    signal.raise_signal(signal.SIGINT)

        step()
        calls = []
        optimizer.zero_grad()
        model(torch.ones(4, 2)).sum().backward()
        try:
            sys.setprofile(interrupt_the_fifth_update)
            optimizer.step()
        except KeyboardInterrupt:
            sys.setprofile(None)
            save()
    """).wait()
    assert saved_step(job) == 2


@pytest.mark.parametrize("saving", [False, True], ids=["unsaved", "saved"])
def test_a_flag_lets_the_step_finish_when_every_process_gets_sigterm_once(job, run, saving):
    launcher = run(
        """
        signals = []
        signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
        step()
        say("trained")
        while not signals:
            time.sleep(0.01)
        time.sleep(1)
        step()
        save()
        say(f"{len(signals)} signal")
        """,
        checkpoint_dir="saves" if saving else None,
    )
    launcher.said("trained", count=2)
    for pid in reversed(job.living()):
        os.kill(pid, signal.SIGTERM)
    launcher.wait(1).said("1 signal", count=2)
    assert saved_step(job) == 2
    assert len(committed(job.directory / "saves")) == saving


def test_a_handler_saves_wherever_the_signal_finds_the_loop(job, run):
    launcher = run("""
        signal.signal(signal.SIGTERM, lambda *_: (save(), sys.exit(143)))
        step()
        say("training")
        while True:
            step()
    """)
    launcher.said("training", count=2)
    launcher.signal(signal.SIGTERM)
    launcher.wait(1)
    assert saved_step(job) >= 1


def test_a_checkpoint_after_the_others_have_died_has_what_only_rank_0_had(job, script):
    trainer = script("""
        import torch, gradwire.torch
        model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
        local = torch.optim.Adadelta(model.parameters())
        optimizer = gradwire.torch.DistributedOptimizer(local, model)
        if RANK == 0:
            signal.signal(signal.SIGTERM, lambda *_: None)
        for _ in range(2):
            optimizer.zero_grad()
            model(torch.randn(4, 2)).square().sum().backward()
            optimizer.step()
        say("trained")
        await_file("never" if RANK else "halted")
        optimizer.job.checkpoint("mine")
    """)
    launcher = job.run(trainer, servers=1, trainers=2, faults=LONG)
    launcher.said("trained", count=2)
    launcher.signal(signal.SIGTERM)
    launcher.wait_for("rank 0: error: the job failed")
    job.release("halted")
    launcher.wait(1)
    (name,) = committed(job.directory / "mine")
    assert not manifest_of(job.directory / "mine" / name)["mid_iteration"]


def test_a_survivor_saves_after_a_peers_death(job, run):
    launcher = run("""
        step(), step()
        if RANK:
            os.kill(os.getpid(), signal.SIGKILL)
        with fails("JOB", "rank 1", "SIGKILL"):
            step()
        save()
    """)
    launcher.wait(1)
    assert saved_step(job) == 2
