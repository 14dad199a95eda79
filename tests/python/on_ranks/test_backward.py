"""What backward passes send, and when."""

import copy
import math

import pytest
import torch
from prelude import RANK, fails
from ranks import on_ranks
from torch import nn
from torch.nn.utils import clip_grad_norm_
from torch.utils.checkpoint import checkpoint
from twins import (
    Branches,
    assert_close,
    batch,
    follows_ddp,
    loss_of,
    mlp,
    parameters,
    sgd,
    step_by_hand,
    train,
    wrapped,
)

import gradwire
from gradwire.torch import DistributedOptimizer


@on_ranks
def test_gradients_leave_during_backward():
    run, stage, events = wrapped(), gradwire.Tensor.stage, []

    def noting(tensor, *args, **options):
        events.append(tensor.name.rpartition("/")[2])
        return stage(tensor, *args, **options)

    hidden = run.model[:2](batch(0))
    hidden.register_hook(lambda _: events.append("halfway"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gradwire.Tensor, "stage", noting)
        run.model[2:](hidden).sum().backward()
        run.opt.step()
    assert events.index("4.weight") < events.index("halfway") < events.index("0.weight")
    assert len(events) == 7


@pytest.mark.parametrize("quietly", [True, False])
@pytest.mark.parametrize("set_to_none", [True, False])
@on_ranks
def test_gradients_accumulate(quietly, set_to_none):
    def loop(run):
        for step in range(0, 12, 3):
            run.model.zero_grad(set_to_none)
            for micro in (1, 2):
                with run.no_sync() if quietly else torch.enable_grad():
                    loss_of(run.net, step + micro).backward()
            loss_of(run.net, step).backward()
            yield run.clip(0.5)
            run.opt.step()
        yield

    follows_ddp(loop)


@on_ranks
def test_gradients_that_are_never_zeroed_carry_over_as_clipped():
    def loop(run):
        for step in range(4):
            loss_of(run.net, step).backward()
            yield run.clip(0.5)
            run.opt.step()

    follows_ddp(loop)


@on_ranks
def test_a_second_backward_leaves_a_gradient_alone_while_it_is_being_sent():
    run = wrapped()
    if RANK == 1:
        torch.distributed.barrier()
    loss_of(run.net, 0).backward()
    sent = run.opt._replica.gradients[run.model[0].weight].slot
    before = sent.clone()
    loss_of(run.net, 1).backward()
    if RANK == 0:
        assert torch.equal(sent, before)
        torch.distributed.barrier()
    run.opt.step()


@pytest.mark.parametrize("owner", ["opt", "model"])
@pytest.mark.parametrize("set_to_none", [True, False])
@on_ranks
def test_zero_grad_without_a_step_discards(owner, set_to_none):
    def loop(run):
        for step in range(6):
            getattr(run, owner).zero_grad(set_to_none)
            (loss_of(run.net, step) * (math.nan if step == 2 else 1)).backward()
            if step % 2:
                run.opt.step()
            yield

    assert follows_ddp(loop).opt.steps == 3


class Recomputed(nn.Sequential):
    """Its last layer's gradient comes from an inner backward pass, and the middle one's twice."""

    def forward(self, x):
        x = self[0](x)
        for layer in (self[2], self[1], self[2], self[4]):
            x = checkpoint(layer, x, use_reentrant=True)
        return x


@on_ranks
def test_reentrant_checkpointing_adds_up():
    model, twin = Recomputed(*mlp()), Recomputed(*mlp(0))
    run, optimizer = wrapped(model=model), sgd(twin)
    for step, _ in enumerate(train(run, range(4))):
        step_by_hand(twin, optimizer, step, [0, 1])
        assert_close(parameters(run), list(twin.parameters()))


@on_ranks
def test_reentrant_checkpointing_sends_each_gradient_once():
    run = wrapped()
    hidden = checkpoint(run.model[2:4], run.model[:2](batch(0)), use_reentrant=True)
    checkpoint(run.model[4], hidden, use_reentrant=True).sum().backward()
    run.opt.step()
    assert {parameter.remote.step for parameter in run.opt._replica.parameters} == {1}


@pytest.mark.parametrize("passes", [1, 2])
@on_ranks
def test_ranks_may_use_different_parameters(passes):
    def loop(run):
        scaler = torch.amp.GradScaler("cpu")
        for step in range(6):
            run.opt.zero_grad()
            for micro in range(passes):
                scaler.scale(loss_of(run.net, 2 * step + micro)).backward()
            if isinstance(run.opt, DistributedOptimizer):
                assert run.opt.job.all_reduce(1) == 2
            scaler.unscale_(run.opt)
            norm = clip_grad_norm_(run.model.parameters(), 0.5)
            scaler.step(run.opt)
            scaler.update()
            assert run.model.branches[3][0].weight.grad is None
            yield norm

    follows_ddp(loop, Branches, find_unused_parameters=True)


@on_ranks
def test_a_rank_may_step_with_no_gradient_at_all():
    run, twin = wrapped(), mlp(0)
    if RANK == 1:
        loss_of(run.net, 0).backward()
    run.opt.step()
    (loss_of(twin, 0, rank=1) / 2).backward()
    sgd(twin).step()
    assert_close(parameters(run), list(twin.parameters()))


@on_ranks
def test_a_graph_from_before_the_step_is_refused_as_with_a_local_optimizer():
    run = wrapped()
    loss = loss_of(run.net, 0)
    loss.backward(retain_graph=True)
    run.opt.step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    run.opt.zero_grad()


@on_ranks
def test_gradients_leave_from_one_lasting_buffer_and_one_that_is_held_is_never_overwritten():
    run, stage, sources, held = wrapped(), gradwire.Tensor.stage, [], []

    def noting(tensor, grad, *args, **options):
        sources.append(grad.untyped_storage().data_ptr())
        return stage(tensor, grad, *args, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gradwire.Tensor, "stage", noting)
        for step in range(4):
            run.opt.zero_grad()
            loss_of(run.net, step).backward()
            grad = run.model[0].weight.grad
            held.append((grad, grad.numpy(), grad.clone()))
            run.opt.step()
    assert len(sources) == 24 and len(set(sources)) == 1
    for grad, array, then in held:
        assert torch.equal(grad, then) and torch.equal(torch.from_numpy(array), then)


@on_ranks
def test_the_local_gradient_is_the_ranks_own_whatever_happens_to_the_mean():
    run = wrapped()
    weight, own = run.model[0].weight, copy.deepcopy(run.model)
    assert run.opt.local_grad(weight) is None
    loss_of(own, 0).backward()
    with run.opt.no_sync():
        loss_of(run.net, 0).backward()
    assert_close([run.opt.local_grad(weight), weight.grad], [own[0].weight.grad] * 2)
    for model in (own, run.net):
        loss_of(model, 1).backward()
    weight.grad.clamp_(-0.01, 0.01)
    assert_close(run.opt.local_grad(weight), own[0].weight.grad)
    run.opt.step()
    assert_close(run.opt.local_grad(weight), own[0].weight.grad)
    with fails("INVALID", "this optimizer's parameters"):
        run.opt.local_grad(own[0].weight)


@on_ranks
def test_a_hook_on_a_parameter_edits_the_ranks_own_gradient():
    def loop(run):
        def clip(value):
            value.grad.clamp_(-0.02, 0.02 * (1 + RANK))

        run.model[2].weight.register_post_accumulate_grad_hook(clip)
        yield from train(run, range(3))

    follows_ddp(loop)


@on_ranks
def test_a_parameter_that_no_rank_used_has_no_gradient_and_one_that_another_used_has():
    def loop(run):
        for step in range(4):
            run.opt.zero_grad()
            loss_of(run.net, step).backward()
            yield [p.grad if p.grad is None else p.grad.clone() for p in run.model.parameters()]
            run.opt.step()

    follows_ddp(loop, Branches, find_unused_parameters=True)


@on_ranks
def test_a_model_that_was_cast_there_and_back_still_has_means():
    run, twin = wrapped(), mlp(0)
    optimizer = sgd(twin)
    optimizer.register_step_pre_hook(lambda *_: clip_grad_norm_(twin.parameters(), 0.1) and None)
    for step in range(3):
        run.opt.zero_grad()
        run.model.double().float()
        loss_of(run.net, step).backward()
        clip_grad_norm_(run.model.parameters(), 0.1)
        run.opt.step()
        step_by_hand(twin, optimizer, step, [0, 1])
    assert_close(parameters(run), list(twin.parameters()))


@pytest.mark.parametrize("kind", ["SGD", "Adagrad", "SparseAdam"])
@on_ranks
def test_sparse_gradients_train(kind):
    def model():
        torch.manual_seed(RANK)
        return nn.Embedding(9, 2, sparse=True)

    def loop(run):
        for step in range(4):
            run.opt.zero_grad()
            run.net(torch.tensor([step, 2 * step + RANK])).square().sum().backward()
            yield run.model.weight.grad.is_sparse, run.model.weight.grad.to_dense()
            with torch.sparse.check_sparse_tensor_invariants(False):
                yield run.opt.step()

    follows_ddp(loop, model, lambda net: getattr(torch.optim, kind)(net.parameters(), lr=0.1))


@pytest.mark.parametrize("watcher", ["no_sync", "hook"])
@on_ranks
def test_a_script_that_sees_a_second_pass_sees_it_added_to_the_mean(watcher):
    def loop(run):
        weight, seen = run.model[2].weight, []
        if watcher == "hook":
            weight.register_post_accumulate_grad_hook(lambda p: seen.append(p.grad.clone()))
        loss_of(run.net, 0).backward()
        with run.no_sync() if watcher == "no_sync" else torch.enable_grad():
            loss_of(run.net, 1).backward()
        yield seen, weight.grad.clamp_(-0.02, 0.02).clone()
        loss_of(run.net, 2).backward()
        yield run.opt.step()

    follows_ddp(loop)
