"""Which of torch's optimizers have a rule, and that each rule does what its optimizer does."""

import functools

import numpy as np
import pytest
import torch
from harness.optimizers import Optimizer
from prelude import fails
from torch import optim

from gradwire.torch import Lion
from gradwire.torch._rules import _RULES, rule_of

pytestmark = pytest.mark.unsanitized

CASES = [
    (optim.SGD, {"lr": 0.1}),
    (optim.SGD, {"lr": 0.1, "momentum": 0.9, "dampening": 0.2, "maximize": 1}),
    (optim.Adam, {"amsgrad": True, "lr": torch.tensor(0.01), "betas": np.array([0.8, 0.9])}),
    (optim.Adam, {"weight_decay": 0.5, "decoupled_weight_decay": True}),
    (optim.AdamW, {"foreach": True}),
    (optim.Adagrad, {"initial_accumulator_value": 0.5, "lr_decay": 0.1}),
    (optim.RMSprop, {}),
    (optim.RMSprop, {"alpha": 0.9, "momentum": 0.8, "weight_decay": 0.1, "eps": 1e-3}),
    (optim.RMSprop, {"centered": True, "maximize": True, "foreach": True}),
    (optim.RMSprop, {"alpha": 0.4, "centered": True, "momentum": 0.5, "eps": 0.1}),
    (Lion, {}),
    (Lion, {"lr": 0.01, "betas": (0.95, 0.8), "weight_decay": 0.5, "maximize": True}),
]


def noise(seed, size=333):
    return torch.randn(size, generator=torch.Generator().manual_seed(seed))


def made(kind, **options):
    return kind([torch.zeros(3, requires_grad=True)], **options)


def test_every_rule_has_a_case():
    assert {kind for kind, _ in CASES} == set(_RULES) - {optim.SparseAdam}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_servers_follow_each_optimizer_and_keep_its_state(solo, dtype):
    for number, (kind, options) in enumerate(CASES):
        ours = noise(0).to(dtype)
        theirs = ours.float().clone().requires_grad_()
        optimizer = kind([theirs], **options)
        rule, group = rule_of(optimizer), optimizer.param_groups[0]
        fixed = rule.fixed(group, optimizer.defaults)
        remote = solo.declare(f"t{number}", ours, **fixed)

        def read(name, remote=remote):
            return remote.read_state(name, torch.empty(333))

        for name in rule.arrays(fixed):
            assert set(read(name).tolist()) == {rule.initial(name, fixed)}
        for step in range(30):
            keys = rule.torch_state(group, fixed, step)
            assert set(keys) == set(optimizer.state[theirs]), (kind, step)
            group["lr"] = group["lr"] * 0.97
            remote.set(**rule.tunable(group))
            theirs.grad = noise(step + 1).to(dtype).float()
            remote.exchange(theirs.grad.to(dtype), out=ours)
            optimizer.step()
        close = functools.partial(torch.testing.assert_close, rtol=1e-5, atol=1e-5)
        close(read("master"), theirs.detach())
        assert torch.equal(ours, read("master").to(dtype))
        for name, state in optimizer.state[theirs].items():
            close(
                torch.tensor(float(remote.read_state(name))) if name == "step" else read(name),
                state,
            )


@pytest.mark.parametrize("options", [options for kind, options in CASES if kind is Lion])
def test_lion_alone_follows_the_published_algorithm(options):
    value, unused = noise(0).requires_grad_(), torch.ones(2, requires_grad=True)
    optimizer = Lion([value, unused], **options)
    reference = Optimizer(noise(0).numpy(), rule="lion", **{"lr": 1e-4, **options})
    for step in range(30):
        value.grad = noise(step + 1)
        assert optimizer.step(lambda: 7.0) == 7
        assert torch.equal(value.grad, noise(step + 1))
        reference.step(value.grad.numpy())
    np.testing.assert_allclose(value.detach().numpy(), reference.values, atol=1e-5)
    np.testing.assert_allclose(
        optimizer.state[value]["exp_avg"].numpy(), reference.state["exp_avg"], atol=1e-6
    )
    assert unused.tolist() == [1, 1] and unused not in optimizer.state


@pytest.mark.parametrize(
    "options", [{"lr": -1}, {"weight_decay": float("nan")}, {"betas": (0.9, 1)}, {"betas": (0.9,)}]
)
def test_lion_names_an_option_that_is_out_of_range(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        made(Lion, **options)


def test_a_table_refuses_a_rule_that_is_only_for_dense_tensors(solo):
    for rule in "rmsprop", "lion":
        with fails("INVALID", f"a table cannot have rule={rule}", "adagrad"):
            solo.declare_table("t", 4, rule=rule)


class Preset(optim.AdamW):
    def __init__(self, values):
        super().__init__([{"params": values, "name": "all"}], lr=0.01)

    def report(self):
        return self.defaults


class Lookahead(optim.Adam):
    @functools.wraps(optim.Adam.step)
    def step(self, closure=None):
        return super().step(closure)


class Masked(optim.RMSprop):
    def _init_group(self, *args):
        return super()._init_group(*args)


def test_a_subclass_or_a_scheduler_that_changes_nothing_keeps_the_rule():
    for optimizer, name in (
        (made(Preset), "adamw"),
        (made(optim.SparseAdam), "adam"),
        (made(Lion), "lion"),
    ):
        assert rule_of(optimizer).name == name
        optim.lr_scheduler.StepLR(optimizer, 3)
        assert rule_of(optimizer).name == name


def test_what_the_servers_would_not_follow_gets_a_clause():
    def with_group(kind, **options):
        optimizer = made(kind)
        optimizer.add_param_group({"params": [torch.zeros(1)], **options})
        return optimizer

    for optimizer, clause in [
        (made(optim.Adadelta), "the servers have no rule for Adadelta"),
        (made(Lookahead), "Lookahead overrides Adam.step()"),
        (made(Masked), "Masked overrides RMSprop._init_group()"),
        (with_group(optim.SGD, differentiable=True), "differentiable=True needs autograd"),
        (made(optim.Adam, eps=0), "eps=0 is not valid"),
        (made(optim.RMSprop, alpha=1.5), "alpha=1.5 is not valid"),
        (with_group(optim.SGD, momentum=1.25), "momentum=1.25 is not valid"),
        (made(optim.SGD, dampening=0.5), "dampening is set, but momentum is not"),
        (with_group(optim.Adam, lr="fast"), "cannot read its options"),
        (with_group(optim.Adam, lr=None), "cannot read its options"),
    ]:
        assert clause in rule_of(optimizer)


@pytest.mark.parametrize("scheduler", ["none", "before", "after"])
def test_a_step_that_was_replaced_on_the_instance_gets_a_clause(scheduler):
    optimizer = made(optim.SGD)
    if scheduler == "before":
        optim.lr_scheduler.StepLR(optimizer, 3)
    original = optimizer.step
    optimizer.step = functools.wraps(original)(lambda _: original()).__get__(optimizer)
    if scheduler == "after":
        optim.lr_scheduler.StepLR(optimizer, 3)
    assert rule_of(optimizer) == "step() has been replaced on this SGD"


def test_a_change_to_torch_itself_gets_a_clause(monkeypatch):
    adam, adagrad, first = made(optim.Adam), made(optim.Adagrad), optim.Adagrad.__init__
    monkeypatch.setattr(optim.Adam, "step", functools.wraps(optim.Adam.step)(lambda _: None))
    assert rule_of(adam) == "Adam.step() has been replaced"

    def with_a_new_option(self, params, cautious=False):
        first(self, params)

    monkeypatch.setattr(optim.Adagrad, "__init__", with_a_new_option)
    assert rule_of(adagrad).name == "adagrad"
    adagrad.param_groups[0]["cautious"] = True
    assert rule_of(adagrad) == "the servers do not follow cautious=True"
