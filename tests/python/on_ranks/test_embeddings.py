"""Embedding and EmbeddingBag on two ranks, against torch's own sparse ones in one process."""

import copy
import math
import warnings
from contextlib import nullcontext

import pytest
import torch
from prelude import RANK, fails
from ranks import on_ranks
from torch import nn, optim
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.utils.checkpoint import checkpoint
from twins import assert_close

import gradwire
from gradwire.torch import DistributedOptimizer, Embedding, EmbeddingBag

IDS, WIDTH = torch.arange(40), 5


def ids_of(step, rank, *shape):
    generator = torch.Generator().manual_seed(100 * step + rank)
    return torch.randint(len(IDS), shape or (4, 3), generator=generator)


class Net(nn.Module):
    def __init__(self, rows):
        super().__init__()
        torch.manual_seed(0)
        self.rows, self.head = rows, nn.Linear(WIDTH, 2)

    def forward(self, *inputs):
        return (self.head(self.rows(*inputs)).tanh() - 1).square().mean()


def plain_loss(net, step, rank):
    return net(ids_of(step, rank))


class Twins:
    """Our model, and torch's with the same initial values, which does the work of both ranks."""

    def __init__(self, rule="Adagrad", options=None, kind="Embedding", **layer):
        self.net = Net(getattr(gradwire.torch, kind)(WIDTH, init_scale=1, **layer))
        options = {"lr": 0.1, **(options or {"eps": 0.01} if rule != "SGD" else {})}
        self.opt = DistributedOptimizer(
            getattr(optim, rule)(self.net.parameters(), **options), self.net
        )
        self.table = self.net.rows.table
        first = self.table.peek(IDS)
        self.opt.job.barrier()
        sparse = layer.get("mode") != "max"
        rows = getattr(nn, kind).from_pretrained(first, freeze=False, sparse=sparse, **layer)
        if "padding_idx" in layer:
            rows.weight.data[layer["padding_idx"]] = 0
        self.twin = Net(rows)
        of_rows = optim.SparseAdam if rule == "Adam" else getattr(optim, rule)
        self.locals = [
            of_rows(rows.parameters(), **options),
            getattr(optim, rule)(self.twin.head.parameters(), **options),
        ]

    def follow(self, loss, step, ranks=(0, 1), edit=lambda net: None, zero=True):
        if zero:
            self.twin.zero_grad()
        (sum(loss(self.twin, step, rank) for rank in ranks) / len(ranks)).backward()
        edit(self.twin)
        with torch.sparse.check_sparse_tensor_invariants(False):
            for optimizer in self.locals:
                optimizer.step()

    def train(self, steps, loss=plain_loss, edit=lambda net: None):
        for step in steps:
            self.opt.zero_grad()
            loss(self.net, step, RANK).backward()
            edit(self.net)
            self.opt.step()
            self.follow(loss, step, edit=edit)
        self.check()

    def check(self):
        kept = [id for id in range(len(IDS)) if id != self.net.rows.padding_idx]
        assert_close(self.table.peek(IDS[kept]), self.twin.rows.weight[kept])
        assert_close(list(self.net.head.parameters()), list(self.twin.head.parameters()))
        self.opt.job.barrier()


# ---- Training ----


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        ("SGD", {}),
        ("Adagrad", {"eps": 1e-4}),
        ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "maximize": True}),
        ("Adam", {"betas": [0.8, 0.9], "eps": 1e-3}),
    ],
)
@on_ranks
def test_each_rule_matches_torch_while_the_rate_changes(rule, options):
    twins = Twins(rule, options)
    schedulers = [optim.lr_scheduler.ExponentialLR(o, 0.8) for o in (twins.opt, *twins.locals)]
    for start in range(0, 30, 5):
        twins.train(range(start, start + 5))
        for scheduler in schedulers:
            scheduler.step()


@on_ranks
def test_sparse_adam_beside_another_optimizer_with_a_table_that_two_modules_share():
    def make(rows, bag, tie):
        net = Net(rows)
        net.bag = bag
        setattr(bag, tie, getattr(rows, tie))
        dense = optim.AdamW(net.head.parameters())
        return net, [optim.SparseAdam(rows.parameters(), lr=0.05), dense]

    def loss(net, step, rank):
        return net(ids_of(step, rank)) + net.bag(ids_of(step, rank + 2)).square().mean()

    net, opts = make(Embedding(WIDTH), EmbeddingBag(WIDTH), "anchor")
    opts = [DistributedOptimizer(opt, net) for opt in opts]
    theirs = nn.Embedding(40, WIDTH, sparse=True), nn.EmbeddingBag(40, WIDTH, sparse=True)
    twin, locals_ = make(*theirs, "weight")
    twin.rows.weight.data.copy_(net.rows.table.peek(IDS))
    for step in range(6):
        loss(net, step, RANK).backward()
        ((loss(twin, step, 0) + loss(twin, step, 1)) / 2).backward()
        for opt in (*opts, *locals_):
            opt.step()
            opt.zero_grad()
    assert_close(net.bag.table.peek(IDS), twin.rows.weight)


BAGS = [
    {"mode": "sum"},
    {"mode": "sum", "padding_idx": 3, "include_last_offset": True},
    {"mode": "mean"},
    {"mode": "mean", "padding_idx": 0},
    {"mode": "max", "padding_idx": 3},
]


@pytest.mark.parametrize("layer", BAGS, ids=str)
@on_ranks
def test_bags_match_torch(layer):
    def loss(net, step, rank):
        flat = ids_of(step, rank + 2, 9) % 8
        offsets = torch.tensor([0, 2, 2, 6, 9][: 4 + layer.get("include_last_offset", 0)])
        weights = net.head.bias[0] + torch.arange(9) / 9 if layer["mode"] == "sum" else None
        return net(ids_of(step, rank) % 8) + net(flat, offsets, weights)

    twins = Twins(kind="EmbeddingBag", **layer)
    twins.train(range(8), loss)
    assert twins.table.count() == 8 - ("padding_idx" in layer)


@on_ranks
def test_padding_reads_as_zeros_and_any_integers_are_ids():
    twins = Twins(padding_idx=2)
    twins.train(range(5), lambda net, step, rank: net((ids_of(step, rank) % 4).int().t()))
    assert twins.table.count() == 3
    rows = Embedding(WIDTH, padding_idx=2**64 - 1, dtype=torch.bfloat16)
    opt = DistributedOptimizer(optim.SGD(rows.parameters(), lr=1), rows)
    assert rows(torch.empty(0, 2, dtype=torch.int64)).shape == (0, 2, WIDTH)
    found = rows(torch.tensor([-1, -2]))
    assert found.dtype == torch.bfloat16 and found[1].all() and not found[0].any()
    before = rows.table.peek(torch.tensor(-2))
    found.sum().backward()
    opt.step()
    assert_close(rows.table.peek(torch.tensor(2**64 - 2, dtype=torch.uint64)), before - 1)


@on_ranks
def test_a_step_may_have_many_lookups_or_none_on_a_rank_or_none_at_all():
    def loss(net, step, rank):
        lookups = [(3, 1), (0, 2), (0, 0), (1, 0)][step % 4][rank]
        return net.head.bias.sum() + sum(net(ids_of(step, rank + 2 * n)) for n in range(lookups))

    Twins("Adam").train(range(9), loss)


@pytest.mark.parametrize("quietly", [True, False])
@pytest.mark.parametrize("set_to_none", [True, False])
@on_ranks
def test_gradients_accumulate_and_zero_grad_discards(quietly, set_to_none):
    twins = Twins("SGD")
    for step in range(0, 12, 3):
        plain_loss(twins.net, 99, RANK).backward()
        (twins.net if step % 2 else twins.opt).zero_grad(set_to_none)
        with twins.opt.no_sync() if quietly else nullcontext():
            plain_loss(twins.net, step + 1, RANK).backward()
        plain_loss(twins.net, step, RANK).backward()
        twins.opt.step()
        twins.follow(lambda net, n, rank: sum(plain_loss(net, n + i, rank) for i in (0, 1)), step)
    twins.check()


@on_ranks
def test_gradients_carry_over_until_zeroed_and_autograd_grad_adds_none():
    twins = Twins("SGD")
    for step in range(3):
        torch.autograd.grad(plain_loss(twins.net, 50, RANK), list(twins.net.parameters()))
        checkpoint(twins.net, ids_of(step, RANK), use_reentrant=False).backward()
        twins.opt.step()
        twins.follow(plain_loss, step, zero=False)
    twins.check()


@on_ranks
def test_a_compiled_model_trains():
    warnings.filterwarnings("ignore", "The .grad attribute")  # dynamo's own, at any graph break
    twins = Twins()
    twins.net.compile(backend="aot_eager")
    twins.train(range(3))


@on_ranks
def test_a_rank_may_wait_in_a_barrier_with_a_gradient_and_a_prefetch():
    twins = Twins()
    twins.net.rows.prefetch(ids_of(2, RANK))
    plain_loss(twins.net, 9, RANK).backward()
    for step in range(2):
        if RANK == 1:
            twins.opt.zero_grad()
            plain_loss(twins.net, step, RANK).backward()
            twins.opt.step()
        twins.follow(plain_loss, step, [1])
    twins.opt.job.barrier()
    twins.train([2, 3])


@on_ranks
def test_evaluation_and_frozen_tables_create_no_rows():
    twins = Twins()
    with torch.no_grad():
        twins.net(IDS)
    with torch.inference_mode():
        twins.net(IDS)
    twins.net.rows.prefetch(IDS + 1)
    twins.net.eval()(IDS)
    for net in (twins.net.train(), twins.twin):
        net.rows.requires_grad_(False)
    twins.train(range(2))
    assert twins.table.count() == 0


@on_ranks
def test_an_asynchronous_table_in_a_synchronous_job_gets_each_ranks_gradient():
    rows = Embedding(1, mode="async", init="zeros")
    opt = DistributedOptimizer(optim.SGD(rows.parameters(), lr=1), rows)
    for _ in range(3):
        opt.zero_grad()
        (rows(IDS[:1]).sum() * (1 + RANK)).backward()
        opt.step()
    opt.job.barrier()
    assert rows(IDS[:1]).item() == -9


# ---- Prefetching ----


@pytest.mark.parametrize("when", ["before the forward pass", "before step", "after step"])
@on_ranks
def test_a_prefetch_serves_the_next_lookup_and_changes_no_result(when):
    twins = Twins()
    plain_loss(twins.net, 0, RANK).backward()

    def prefetch(now, step):
        if now == when:
            twins.net.rows.prefetch(ids_of(step + 1, RANK))

    with pytest.MonkeyPatch.context() as patch:
        for step in range(5):
            twins.opt.zero_grad()
            prefetch("before the forward pass", step)
            plain_loss(twins.net, step, RANK).backward()
            patch.setattr(gradwire.Table, "pull", None)
            prefetch("before step", step)
            twins.opt.step()
            prefetch("after step", step)
            twins.follow(plain_loss, step)
    twins.check()


@on_ranks
def test_a_stale_prefetch_misses_one_step():
    twins = Twins("SGD")
    before = twins.table.peek(IDS)
    twins.net(IDS).backward()
    twins.net.rows.prefetch(IDS, stale=True)
    twins.opt.step()
    assert torch.equal(twins.net.rows(IDS), before)
    assert (twins.net.rows(IDS) != before).all()


# ---- Scaling, clipping and bad numbers ----


def spoiled(net, step, rank):
    """Only one row's gradient is not finite, and only on rank 1."""
    return plain_loss(net, step, rank) + net.rows(IDS[:1]).sum() * (math.inf if rank else 0)


@pytest.mark.parametrize("unscale", [False, True])
@on_ranks
def test_a_scaler_unscales_rows_and_skips_everything_for_one_bad_row(unscale):
    twins, scaler = Twins("SGD"), torch.amp.GradScaler("cpu", init_scale=1024)
    for step in range(4):
        twins.opt.zero_grad()
        scaler.scale((spoiled if step == 1 else plain_loss)(twins.net, step, RANK)).backward()
        if unscale:
            scaler.unscale_(twins.opt)
        scaler.step(twins.opt)
        scaler.update()
        if step != 1:
            twins.follow(plain_loss, step)
    assert scaler.get_scale() == 512
    twins.check()


@on_ranks
def test_a_bad_row_without_a_scaler_is_named_on_every_rank_and_changes_nothing():
    twins = Twins()
    spoiled(twins.net, 0, RANK).backward()
    with fails("NONFINITE", "rows.weight'", "nothing was applied"):
        twins.opt.step()
    twins.train([1])


@on_ranks
def test_dense_parameters_can_be_clipped_and_all_gradients_scaled():
    def edit(net):
        clip_grad_norm_(net.head.parameters(), 0.1)
        for p in net.parameters():
            p.grad /= 4

    Twins("SGD").train(range(3), edit=edit)


@on_ranks
def test_clipping_a_table_is_refused():
    twins = Twins("SGD")
    plain_loss(twins.net, 0, RANK).backward()
    with fails("INVALID", "rows.weight' is a table", "only the dense"):
        clip_grad_norm_(twins.net.parameters(), 1)
    with fails("INVALID", "rows.weight' is a table", "only the dense"):
        twins.opt.clip_grad_norm_(1)
    twins.opt.zero_grad()
    with twins.opt.no_sync():
        plain_loss(twins.net, 0, RANK).backward()
    clip_grad_value_(twins.net.parameters(), 0.01)
    with fails("INVALID", "rows.weight'", "nothing was applied"):
        twins.opt.step()
    twins.train([1])


# ---- Refusals ----


@on_ranks
def test_what_a_table_cannot_do_is_refused_by_name():
    net = Net(Embedding(WIDTH))
    for call, *words in [
        (lambda: net(IDS), "no table yet", "DistributedOptimizer"),
        (lambda: gradwire.torch.Site(net), "'rows.anchor' stands for a table", "include="),
        (lambda: Embedding(WIDTH, lr=1), "lr from its optimizer"),
        (lambda: Embedding(WIDTH, max_norm=1), "max_norm"),
        (lambda: Embedding(1000, WIDTH), "no num_embeddings", f"Embedding({WIDTH})"),
        (lambda: EmbeddingBag(1000, WIDTH), "no num_embeddings", f"EmbeddingBag({WIDTH})"),
        (lambda: EmbeddingBag(WIDTH, mode="median"), "'median'"),
        (lambda: DistributedOptimizer(optim.AdamW(net.parameters()), net), "weight_decay", "group"),
        (lambda: DistributedOptimizer(optim.SGD(net.parameters(), 1, 0.9), net), "momentum"),
        (lambda: DistributedOptimizer(optim.SparseAdam(net.parameters()), net), "'head.weight'"),
        (lambda: DistributedOptimizer(optim.Adamax(net.parameters()), net), "rule for Adamax"),
    ]:
        with fails("INVALID", *words):
            call()
    groups = [{"params": net.head.parameters()}, {"params": [net.rows.anchor], "weight_decay": 0}]
    opt = DistributedOptimizer(optim.AdamW(groups), net)
    for call, *words in [
        (lambda: net(IDS.float()), "torch.float32"),
        (lambda: copy.deepcopy(net)(IDS), "A copy"),
        (opt.state_dict, "rows.weight' is a table", "job.checkpoint()"),
        (lambda: opt.load_state_dict({}), "rows.weight' is a table"),
        (lambda: DistributedOptimizer(optim.SGD(net.parameters()), net), "would lose its rows"),
        (lambda: gradwire.torch.load_export(net, {}), "'rows.anchor'", "table.write()"),
    ]:
        with fails("INVALID", *words):
            call()
    opt.param_groups[1]["weight_decay"] = 0.1
    with fails("INVALID", "rows.weight'", "weight_decay"):
        opt.step()


@on_ranks
def test_a_full_table_fails_the_step_after_the_dense_parameters_have_arrived():
    net = nn.Sequential(Embedding(64, max_memory="1MiB"), nn.Linear(64, 1))
    opt = DistributedOptimizer(optim.SGD(net.parameters(), lr=1), net)
    many, before = torch.arange(20000), net[1].bias.item()
    kept = many[:1]
    first = net[0](kept).detach()
    opt.job.barrier()
    net(many).mean().backward()
    with fails("LIMIT", "max_memory"):
        opt.step()
    assert not torch.equal(net[0].table.peek(kept), first)
    assert net[1].bias.item() == pytest.approx(before - 1, abs=1e-3)
