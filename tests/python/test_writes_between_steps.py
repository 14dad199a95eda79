"""Saves of a script that writes to its model between steps. The ranks are threads."""

import copy
import io
import signal
import threading
import time
import warnings

import pytest
import torch
from aftermath import committed, manifest_of, named
from harness import assert_mentions
from prelude import fails, together
from safetensors.torch import load_file
from torch import nn, optim

import gradwire.torch

pytestmark = pytest.mark.unsanitized

WRITES = {
    "nothing": lambda model, optimizer: None,
    "parameter": lambda model, optimizer: model[0].weight.data.mul_(0.9),
    "frozen": lambda model, optimizer: model.teacher.data.lerp_(model[0].bias.data, 0.5),
    "buffer": lambda model, optimizer: model.average.lerp_(model[0].bias.data, 0.5),
    "statistics": lambda model, optimizer: model[1].running_mean.mul_(0.5),
    "state": lambda model, optimizer: optimizer.state[model[0].weight]["momentum_buffer"].mul_(0.5),
}
KINDS = [kind for kind in WRITES if kind != "nothing"]


def new_model():
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))
    model[0].weight.data, model[0].bias.data = torch.arange(6.0).view(2, 3) / 6, torch.ones(2)
    model.teacher = nn.Parameter(torch.zeros(2), requires_grad=False)
    model.register_buffer("average", torch.zeros(2))
    return model


def batch(step):
    return torch.randn(5, 3, generator=torch.Generator().manual_seed(step))


class Trainer:
    """Every rank has the same batch, so one without a `member` shows what the job should get."""

    def __init__(self, kind, member=None):
        self.model = self.called = new_model()
        self.write, self.member, self.steps = WRITES[kind], member, 0
        trained = [value for value in self.model.parameters() if value.requires_grad]
        self.optimizer = optim.SGD(trained, lr=0.1, momentum=0.5)
        if member:
            wrap = gradwire.torch.DistributedOptimizer
            self.optimizer = wrap(self.optimizer, self.model, job=member)
            self.steps = self.optimizer.steps

    def train_until(self, steps):
        while self.steps < steps:
            self.optimizer.zero_grad()
            (self.called(batch(self.steps)) - batch(self.steps)[:, :2]).square().mean().backward()
            self.optimizer.step()
            self.write(self.model, self.optimizer)
            self.steps += 1
        return self


def assert_uninterrupted(state, kind, steps):
    expected = Trainer(kind).train_until(steps).model.state_dict()
    torch.testing.assert_close(dict(state), dict(expected), rtol=1e-4, atol=1e-5)


def exported(job, path):
    job.gradwire("checkpoint", "export", path, "model.safetensors").wait()
    return load_file(job.directory / "model.safetensors")


def are_whole(directory):
    return [not manifest_of(directory / name)["mid_iteration"] for name in committed(directory)]


def crash(job, member):
    coordinator = job.processes[-1]
    member.abort("a crash")
    return coordinator.wait(1).log


@pytest.mark.parametrize("kind", WRITES)
def test_a_resume_after_a_crash_gives_what_an_uninterrupted_run_does(job, connect, kind):
    saving = {"checkpoint_dir": "saves", "checkpoint_every": 4, "resume": True}
    first, second = together(lambda m: Trainer(kind, m).train_until(6), connect(2, **saving))
    second.member.abort("a crash")
    log = crash(job, first.member)
    assert are_whole(job.directory / "saves") == [True, kind == "nothing"]
    if kind != "nothing":
        assert_mentions(log, "without the script's writes", "--resume passes over")
    resumed = Trainer(kind, *connect(1, **saving))
    assert resumed.steps == (6 if kind == "nothing" else 4)
    assert_uninterrupted(resumed.train_until(9).model.state_dict(), kind, 9)


def test_a_resumed_job_knows_of_the_writes_before_it_has_seen_one(job, connect):
    saving = {"checkpoint_dir": "saves", "resume": True}
    Trainer("parameter", *connect(1, **saving)).train_until(3).member.close()
    job.processes[-1].wait()
    resumed = Trainer("parameter", *connect(1, **saving)).train_until(4)
    crash(job, resumed.member)
    assert are_whole(job.directory / "saves") == [True, False]


@pytest.mark.parametrize("kind", WRITES)
def test_an_exception_after_the_very_first_write_marks_the_save(job, connect, kind):
    trainer = Trainer("nothing", *connect(1, checkpoint_dir="saves")).train_until(3)
    with pytest.raises(ZeroDivisionError), trainer.member:
        WRITES[kind](trainer.model, trainer.optimizer)
        raise ZeroDivisionError
    job.processes[-1].wait(1)
    assert are_whole(job.directory / "saves") == [kind == "nothing"]


def test_a_crash_in_the_forward_pass_after_the_very_first_write_marks_the_save(job, connect):
    trainer = Trainer("nothing", *connect(1, checkpoint_dir="saves")).train_until(3)
    WRITES["buffer"](trainer.model, trainer.optimizer)
    trainer.model(batch(3))
    crash(job, trainer.member)
    assert are_whole(job.directory / "saves") == [False]


def compiled_inside_a_function(trainer):
    torch.compiler.reset()
    model = trainer.model
    trainer.called = torch.compile(lambda x: model(x) + 0, backend="eager", fullgraph=True)
    return trainer


def test_a_forward_pass_that_hides_writes_to_buffers_gets_one_warning(solo, capfd):
    compiled_inside_a_function(Trainer("statistics", solo)).train_until(4)
    assert capfd.readouterr().err.count("call job.end_iteration()") == 1


def test_end_iteration_shows_the_writes_that_a_forward_pass_hides(job, connect, capfd):
    trainer = compiled_inside_a_function(Trainer("statistics", *connect(1, checkpoint_dir="saves")))
    for steps in range(4):
        trainer.train_until(steps).member.end_iteration()
    crash(job, trainer.member)
    assert are_whole(job.directory / "saves") == [False]
    assert "end_iteration" not in capfd.readouterr().err


def test_loading_a_model_before_the_first_step_is_no_write_between_steps(job, connect):
    trainer = Trainer("nothing", *connect(1, checkpoint_dir="saves"))
    for value in trainer.model.state_dict().values():
        value += 1
    crash(job, trainer.train_until(3).member)
    assert are_whole(job.directory / "saves") == [True]


@pytest.mark.parametrize("kind", KINDS)
def test_a_signal_that_comes_while_the_script_pauses_waits_for_the_writes(job, connect, kind):
    trainers = together(
        lambda m: Trainer(kind, m).train_until(3), connect(2, checkpoint_dir="saves")
    )
    job.processes[-1].signal(signal.SIGTERM)
    time.sleep(0.6)  # longer than the library waits before it takes an iteration to have ended

    def train_on(trainer):
        with fails("JOB", "SIGTERM"):
            trainer.train_until(10**6)

    together(train_on, trainers)
    (name,) = committed(job.directory / "saves")
    manifest = manifest_of(job.directory / "saves" / name)
    assert not manifest["mid_iteration"]
    assert_uninterrupted(exported(job, "saves"), kind, manifest["step"])


@pytest.mark.parametrize("how", ["wrapper", "in place", "submodules"])
def test_periodic_saves_have_the_buffers_however_the_model_is_called(job, connect, how):
    saving = {"checkpoint_dir": "saves", "checkpoint_every": 2, "checkpoint_keep": 0}
    trainer = Trainer("statistics", *connect(1, **saving))
    model, graphs = trainer.model, []
    options = {"backend": lambda graph, _: graphs.append(graph) or graph, "fullgraph": True}
    torch.compiler.reset()
    if how == "wrapper":
        trainer.called = torch.compile(model, **options)
    elif how == "in place":
        model.compile(backend="eager")
    else:
        trainer.called = lambda inputs: model[1](model[0](inputs))
    with warnings.catch_warnings(action="error", category=UserWarning):
        trainer.train_until(5).member.close()
    job.processes[-1].wait()
    assert len(graphs) == (how == "wrapper")
    for name, steps in zip(named(2, 4, 5), (2, 4, 5), strict=True):
        assert_uninterrupted(exported(job, f"saves/{name}"), "statistics", steps)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_between_steps_the_model_can_be_copied_scripted_and_compiled(solo):
    model, inputs = Trainer("nothing", solo).train_until(2).model.eval(), batch(0)
    torch.save(model, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    copies = [copy.deepcopy(model), loaded]
    whole = torch.compile(lambda x: model(x) + 0, backend="eager", fullgraph=True)
    with torch.no_grad():
        expected = model(inputs)
        for other in (*copies, torch.jit.script(model), torch.jit.trace(model, inputs), whole):
            torch.testing.assert_close(other(inputs), expected)
        model[1].running_mean += 1
        for other in copies:
            torch.testing.assert_close(other(inputs), expected)


def train_a_gan(wrap, after_iteration=lambda step: None):
    """The generator's backward pass stages the critic's gradients, and then that is written to."""
    generator, critic = new_model(), nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 1))
    critic[1].weight.data.fill_(0.5), critic[1].bias.data.zero_()
    of_critic, of_generator = (
        wrap(optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.1), model)
        for model in (critic, generator)
    )
    states = []
    for step in range(5):
        of_critic.zero_grad()
        critic(generator(batch(step)).detach()).square().mean().backward()
        of_critic.step()
        of_generator.zero_grad()
        (critic(generator(batch(step))) - batch(step)[:, :1]).square().mean().backward()
        of_generator.step()
        critic[1].weight.data.mul_(0.9)
        state = {**critic.state_dict(), **generator.state_dict(prefix="2/")}
        states.append(copy.deepcopy(state))
        after_iteration(step + 1)
    return states


def test_writes_to_a_model_whose_gradients_are_staged_reach_every_kind_of_save(job, connect):
    members = connect(2, checkpoint_dir="saves", checkpoint_root=job.directory)
    coordinator, alone = job.processes[-1], threading.Lock()

    def train(member):
        def wrap(optimizer, model):
            return gradwire.torch.DistributedOptimizer(optimizer, model, job=member)

        def save(step):
            if step == 3 and alone.acquire(blocking=False):
                member.checkpoint(job.directory / "asked")

        train_a_gan(wrap, save)
        member.close()

    together(train, members)
    coordinator.wait()
    expected = train_a_gan(lambda optimizer, model: optimizer)
    for path, steps in ("asked", 3), ("saves", 5):
        torch.testing.assert_close(exported(job, path), expected[steps - 1], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("then", ["nothing", "a step", "a checkpoint", "a cast", "a late cast"])
def test_a_restored_parameter_keeps_its_state_through_a_write_before_it_is_wrapped(
    job, connect, then
):
    def wrap(module, member):
        optimizer = optim.Adam(module.parameters())
        return gradwire.torch.DistributedOptimizer(optimizer, model, job=member)

    (member,), model = connect(1, checkpoint_dir="saves"), new_model()
    optimizers = [wrap(layer, member) for layer in model]
    model(batch(0))[0].sum().backward()
    for optimizer in optimizers:
        optimizer.step()
    saved = optimizers[1].state_dict()["state"]
    member.close()
    job.processes[-1].wait()

    (member,), model = connect(1, restore="saves", checkpoint_root=job.directory), new_model()
    first = wrap(model[0], member)
    model[1].weight.data.fill_(7)
    if then == "a step":
        first.step()
    elif then == "a checkpoint":
        member.checkpoint(job.directory / "asked")
        assert (exported(job, "asked")["1.weight"] == 7).all()
    elif then == "a cast":
        model[1].bfloat16()
    elif then == "a late cast":
        first.step(), first.step()
        model[1].bfloat16()
        with fails("MISMATCH", "'1.weight' would lose the optimizer state"):
            wrap(model[1], member)
        model[1].float()
    states = wrap(model[1], member).state_dict()["state"]
    for state in states.values():
        state.pop("master", None)
    torch.testing.assert_close(states, saved)
    assert (model[1].weight == 7).all()


@pytest.mark.parametrize("restarts", [False, True], ids=["goes_on", "starts_over"])
def test_a_computed_rate_gets_a_warning_on_resume_only_if_it_starts_over(job, connect, restarts):
    def train(member, restarts):
        optimizer = Trainer("nothing", member).optimizer
        for step in range(3):
            optimizer.param_groups[0]["lr"] = 0.5 ** (step if restarts else optimizer.steps)
            optimizer.step()
        member.close()
        job.processes[-1].wait()

    train(*connect(1, checkpoint_dir="saves"), restarts=False)
    with warnings.catch_warnings(record=True, action="always") as caught:
        train(*connect(1, restore="saves"), restarts)
    assert ["lr=0.25" in str(each.message) for each in caught] == [True] * restarts
