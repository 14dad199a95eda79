"""Each rule, and hyperparameters that change, against DistributedDataParallel."""

import pytest
import torch
from prelude import RANK, fails
from ranks import on_ranks
from torch import optim
from torch.optim import lr_scheduler
from twins import RULES, assert_close, finish, follows_ddp, loss_of, parameters, sgd, train, wrapped


@pytest.mark.parametrize(("kind", "options"), RULES)
@on_ranks
def test_each_rule_matches_its_torch_class(kind, options):
    def loop(run):
        yield from train(run, range(100))
        yield run.opt.state_dict()["state"]

    follows_ddp(loop, optimizer=lambda model: getattr(optim, kind)(model.parameters(), **options))


@pytest.mark.parametrize("kind", ["SGD", "AdamW"])
@on_ranks
def test_one_cycle_moves_the_rate_and_the_momentum_of_each_group(kind):
    def grouped(model):
        groups = [{"params": model[0].parameters(), "weight_decay": 0.2}]
        return getattr(optim, kind)([*groups, {"params": model[2:].parameters()}])

    def loop(run):
        scheduler = lr_scheduler.OneCycleLR(run.opt, [0.1, 0.02], total_steps=13)
        for _ in train(run, range(12)):
            yield scheduler.step()

    follows_ddp(loop, optimizer=grouped)


@on_ranks
def test_a_scheduler_from_before_the_wrapping_works_even_after_a_load():
    schedulers = []

    def scheduled(model):
        optimizer = sgd(model)
        schedulers.append(lr_scheduler.ExponentialLR(optimizer, 0.5))
        return optimizer

    def loop(run):
        for _ in train(run, range(4)):
            run.opt.load_state_dict(run.opt.state_dict())
            yield schedulers[-1].step()

    follows_ddp(loop, optimizer=scheduled)


@on_ranks
def test_nothing_happens_before_step():
    def loop(run):
        for step in range(4):
            run.opt.zero_grad()
            loss_of(run.net, step).backward()
            yield run.clip(1e9)
            run.opt.param_groups[0]["lr"] = torch.tensor(0.3 / (step + 1))
            run.opt.step()

    follows_ddp(loop)


@on_ranks
def test_a_closure_runs_and_step_hooks_do():
    calls = []

    def hooked(model):
        optimizer = sgd(model)
        optimizer.register_step_post_hook(lambda *_: calls.append(1))
        return optimizer

    def loop(run):
        def closure():
            run.opt.zero_grad()
            (loss := loss_of(run.net, len(calls) % 3)).backward()
            return loss

        for _ in range(3):
            with torch.no_grad():
                loss = run.opt.step(closure)
            yield loss

    follows_ddp(loop, optimizer=hooked)
    assert len(calls) == 6


@on_ranks
def test_ranks_that_disagree_about_the_rate_are_told():
    run = wrapped()
    before = parameters(run)
    run.opt.param_groups[0]["lr"] = 0.1 + RANK
    with fails("MISMATCH", "lr=1.1", "optimizer.steps"):
        finish(train(run, [0]))
    assert_close(parameters(run), before, 0)
