"""gradwire.torch.Site against plain PyTorch. The sites are threads of this process."""

import copy
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import safetensors.torch
import torch
from harness.process import eventually
from prelude import fails
from torch import nn

import gradwire.torch
from gradwire.torch import Site

pytestmark = pytest.mark.unsanitized

WEIGHTS = (30, 10)
OUTER = {
    "fedavg": ({}, lambda values: torch.optim.SGD(values, lr=1)),
    "fedadam": (
        {"rule": "adam", "lr": 0.01, "betas": (0.9, 0.99), "eps": 1e-3},
        lambda values: torch.optim.Adam(values, lr=0.01, betas=(0.9, 0.99), eps=1e-3),
    ),
    "diloco": (
        {"rule": "sgd", "lr": 0.7, "momentum": 0.9, "nesterov": True},
        lambda values: torch.optim.SGD(values, lr=0.7, momentum=0.9, nesterov=True),
    ),
}


class Net(nn.Module):
    """Tied weights, a frozen layer, BatchNorm, and a kernel that is not contiguous."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.embedding, self.head = nn.Embedding(50, 8), nn.Linear(8, 50)
        self.head.weight = self.embedding.weight
        self.conv = nn.Conv2d(2, 2, 3, padding=1).to(memory_format=torch.channels_last)
        self.frozen, self.norm = nn.Linear(8, 8).requires_grad_(False), nn.BatchNorm1d(8)

    def forward(self, words):
        hidden = self.conv(self.embedding(words).view(-1, 2, 2, 2)).reshape(-1, 8)
        return self.head(self.norm(self.frozen(hidden)))


class Holder(nn.Module):
    def __init__(self, **buffers):
        super().__init__()
        for name, value in buffers.items():
            self.register_buffer(name, value)


def train(model, rank, round_):
    draw = torch.Generator().manual_seed(100 * round_ + rank)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for words in torch.randint(50, (1 + 4 * rank, 16), generator=draw):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(words), (words + 1) % 50).backward()
        optimizer.step()


def mean(values):
    return sum(w * v.double() for w, v in zip(WEIGHTS, values, strict=True)) / sum(WEIGHTS)


@torch.no_grad()
def close_round(central, optimizer, models):
    states = [model.state_dict() for model in models]
    for name, value in (*central.named_parameters(), *central.named_buffers()):
        average = mean([state[name] for state in states])
        if value.requires_grad:
            value.grad = (value - average).float()
        else:
            value.copy_(average)
    optimizer.step()


def exchange(sites, weights=WEIGHTS):
    """Returns futures, which have ended."""
    with ThreadPoolExecutor(len(sites)) as pool:
        return [pool.submit(site.exchange, w) for site, w in zip(sites, weights, strict=True)]


def reports(sites, weights=WEIGHTS):
    return [future.result() for future in exchange(sites, weights)]


@pytest.fixture
def join(connect):
    def start(models, job_settings=None, **settings):
        jobs = connect(len(models), mode="rounds", chunk_size=256, **job_settings or {})
        return [Site(model, job, **settings) for model, job in zip(models, jobs, strict=True)]

    return start


def follow(join, outer, rounds, **more):
    """Returns the sites' model and the reference's."""
    settings, make_optimizer = OUTER[outer]
    models, central = [Net(0), Net(1)], Net(0)
    optimizer = make_optimizer([value for value in central.parameters() if value.requires_grad])
    sites = join(models, **settings, **more)
    places = [value.data_ptr() for value in models[1].state_dict().values()]
    for round_ in range(rounds):
        twins = [copy.deepcopy(central) for _ in models]
        for rank, model in (*enumerate(models), *enumerate(twins)):
            train(model, rank, round_)
        close_round(central, optimizer, twins)
        assert reports(sites) == [gradwire.Round(round_, {0: 30, 1: 10}, True)] * 2
        assert sites[1].round == round_ + 1
    assert places == [value.data_ptr() for value in models[1].state_dict().values()]
    torch.testing.assert_close(models[0].state_dict(), models[1].state_dict(), rtol=0, atol=0)
    assert models[0].norm.num_batches_tracked == 2 * rounds
    return models[0].state_dict(), central.state_dict()


@pytest.mark.parametrize("outer", OUTER)
def test_rounds_follow_plain_pytorch(join, outer):
    torch.testing.assert_close(*follow(join, outer, 4), rtol=1e-4, atol=2e-5)


def test_8_bit_deltas_stay_near_the_exact_rounds(join):
    ours, exact = follow(join, "diloco", 4, compress="int8")
    torch.testing.assert_close(ours, exact, rtol=0, atol=1e-2)
    assert (ours["head.weight"] - exact["head.weight"]).abs().max() > 2e-5, "it was not compressed"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_models_get_the_mean_rounded_once(join, dtype):
    models = [nn.Linear(40, 30).to(dtype) for _ in WEIGHTS]
    sites = join(models)
    for model in models:
        nn.init.uniform_(model.weight, 1, 2)
    expected = mean([model.weight.detach() for model in models]).to(dtype)
    reports(sites)
    assert all(torch.equal(model.weight, expected) for model in models)


def test_integers_and_bools_get_the_rounded_mean_and_masks_keep_their_infinities(join):
    def holder():
        kinds = {"u8": torch.uint8, "i32": torch.int32, "i64": torch.int64, "flags": torch.bool}
        buffers = {name: torch.zeros(3, dtype=dtype) for name, dtype in kinds.items()}
        return Holder(**buffers, mask=torch.tensor([0, -torch.inf]), none=torch.zeros(0))

    cases = {  # the two sites' values, and the result
        "u8": ([255, 0, 1], [255, 3, 2], [255, 1, 1]),
        "i32": ([-7, 0, 1], [-8, 2, 3], [-7, 0, 2]),  # 0.5 and 1.5 go to the even number
        "i64": ([2**63 - 1, -(2**63), 2**60], [2**63 - 1, -(2**63), 2**60 + 4], None),
        "flags": ([True, False, True], [False, True, True], [True, False, True]),
    }
    models = [holder(), holder()]
    sites = join(models)
    for name, values in cases.items():
        for model, value in zip(models, values, strict=False):
            setattr(model, name, torch.tensor(value, dtype=getattr(model, name).dtype))
    reports(sites)
    for name, (*_, expected) in cases.items():
        assert getattr(models[1], name).tolist() == (expected or [2**63 - 1, -(2**63), 2**60 + 1])
    assert models[1].mask.tolist() == [0, -torch.inf]


def test_wrappers_do_not_change_names_and_include_keeps_entries_at_home(join):
    plain, inner = Net(0), Net(1)
    own = inner.norm.running_mean.fill_(3).clone()
    inner.conv = torch.compile(inner.conv)
    wrapped = torch.compile(nn.DataParallel(inner))
    sites = join([plain, wrapped], include=lambda name: not name.startswith("norm."))
    assert torch.equal(inner.conv.weight, plain.conv.weight)
    expected = plain.head.bias.detach() + 1
    inner.head.bias.data += 4
    reports(sites)
    torch.testing.assert_close(inner.head.bias.detach(), expected)
    assert torch.equal(inner.norm.running_mean, own)


def test_copies_are_made_a_few_at_a_time(join, monkeypatch):
    model = Holder(**{f"b{n}": torch.full([100], n, dtype=torch.int32) for n in range(20)})
    (site,) = join([model])
    module, copies, most = sys.modules["gradwire.torch._site"], [], 0
    room_for = module._room_for

    def counted(value):
        nonlocal most
        room = room_for(value)
        copies.append(torch.multiprocessing.reductions.StorageWeakRef(room.untyped_storage()))
        most = max(most, sum(not each.expired() for each in copies))
        return room

    monkeypatch.setattr(module, "_room_for", counted)
    monkeypatch.setattr(module, "_COPIES_IN_FLIGHT", 3 * 800)
    site.exchange()
    assert (len(copies), most) == (40, 3)
    assert (model.b19 == 19).all()


def test_a_late_site_is_told_and_gets_the_model_and_then_counts_again(join):
    models = [Net(0), Net(1)]
    prompt, late = join(models, {"quorum": 1, "round_time": "50ms"})
    for rank, model in enumerate(models):
        train(model, rank, 0)
    assert prompt.exchange(30) == gradwire.Round(0, {0: 30}, True)
    assert late.exchange(10) == gradwire.Round(0, {0: 30}, False)
    torch.testing.assert_close(models[1].state_dict(), models[0].state_dict(), rtol=0, atol=0)
    train(models[1], 1, 1)
    assert late.exchange(10) == gradwire.Round(1, {1: 10}, True)
    prompt.pull()
    torch.testing.assert_close(models[0].state_dict(), models[1].state_dict(), rtol=0, atol=0)


def test_a_site_with_a_nan_counts_nowhere_and_raises_with_the_rounds_model(join):
    models = [Net(0), Net(1)]
    sites = join(models, {"quorum": 1})
    for rank, model in enumerate(models):
        train(model, rank, 0)
    expected = copy.deepcopy(models[0].state_dict())
    models[1].head.bias.data[7] = torch.nan
    sound, sick = exchange(sites)
    assert sound.result().sites == {0: 30}
    with fails("NONFINITE", "head.bias"):
        sick.result()
    for model in models:
        torch.testing.assert_close(model.state_dict(), expected)


def test_an_abandoned_round_raises_with_the_model_as_it_was(join):
    models = [Net(0), Net(1)]
    sites = join(models, {"quorum": 2})
    expected = copy.deepcopy(models[0].state_dict())
    train(models[0], 0, 0)
    models[1].head.bias.data[7] = torch.nan
    with fails("QUORUM", "round 0 was abandoned", "quorum=2", "rank 1"):
        exchange(sites)[0].result()
    for model in models:
        torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)
    assert reports(sites) == [gradwire.Round(1, {0: 30, 1: 10}, True)] * 2


def test_a_restarted_site_joins_the_all_reduces_after_its_first_round(job, join):
    models = [nn.Linear(2, 2) for _ in WEIGHTS]
    steady, first = join(models, {"rejoin_wait": "1min"})
    reports([steady, first])
    first.job.abort("restarting")

    def turn(site):
        return site.exchange().counted, site.job.all_reduce(100), site.job.all_reduce(1)

    address = job.processes[0].address
    with (
        gradwire.connect(coordinator=address, token=job.token, rank=1) as again,
        ThreadPoolExecutor(2) as pool,
    ):
        assert again.all_reduce(1000) == 1000
        restarted = pool.submit(turn, Site(models[1], again))
        assert steady.job.all_reduce(1) == 1
        assert turn(steady) == restarted.result() == (True, 200, 2)


@pytest.mark.parametrize(
    ("saved_in", "resumed", "compress"), [(1, True, None), (1, True, "int8"), (0, False, None)]
)
def test_a_restarted_site_keeps_its_model_only_for_the_round_that_is_open(
    job, join, saved_in, resumed, compress
):
    models = [nn.Linear(4, 4) for _ in WEIGHTS]
    sites = join(models, {"rejoin_wait": "1min"}, compress=compress)
    reports(sites)
    sites[1].job.abort("restarting")
    start = models[0].bias.detach().clone()
    models[1].bias.data += 4
    address = job.processes[0].address
    with gradwire.connect(coordinator=address, token=job.token, rank=1) as again:
        sites[1] = Site(models[1], again, resume=saved_in, compress=compress)
        assert sites[1].resumed == resumed
        assert reports(sites)[0].sites == {0: 30, 1: 10}
    torch.testing.assert_close(models[0].bias.detach(), start + resumed)


def test_a_model_that_a_round_overtook_while_it_arrived_is_pulled_again(join, monkeypatch):
    models = [nn.Linear(2, 2) for _ in WEIGHTS]
    quick, slow = join(models, {"quorum": 1, "round_time": "50ms"})
    pull, pulls = slow._pull, []

    def overtaken_once(kept):
        pull(kept)
        pulls.append(slow.round)
        if len(pulls) == 1:
            models[0].bias.data += 1
            quick.exchange()
            eventually(lambda: slow.round, "word of the round", 60)

    monkeypatch.setattr(slow, "_pull", overtaken_once)
    slow.pull()
    assert pulls == [0, 1]
    assert torch.equal(models[1].bias, models[0].bias)


def test_the_outer_learning_rate_follows_a_schedule_of_rounds(join):
    model = nn.Linear(2, 2)
    (site,) = join([model], rule="sgd", lr=1, schedule="step", step_size=1, gamma=0.25)
    expected = model.bias.detach() + 4 + 1
    for _ in range(2):
        model.bias.data += 4
        site.exchange()
    torch.testing.assert_close(model.bias.detach(), expected)


def test_what_cannot_be_exchanged_is_refused_by_name(join, solo):
    class Extra(nn.Linear):
        def get_extra_state(self):
            return {"epoch": 1}

    for model, words in [
        (nn.Linear(2, 2).double(), ["'weight' is torch.float64", "include="]),
        (Extra(2, 2), ["'_extra_state' is neither"]),
        (nn.LazyLinear(2), ["'weight' has no values yet"]),
        (Holder(edges=torch.eye(2).to_sparse()), ["'edges' is sparse"]),
        (nn.ReLU(), ["nothing to exchange"]),
        (nn.Linear(2, 2), ["--mode rounds"]),
    ]:
        with fails("INVALID", *words):
            Site(model, solo)
    model = Holder(cache=torch.zeros(2))
    (site,) = join([model])
    model.cache = torch.zeros(3)
    with fails("INVALID", "'cache' has come, gone or changed"):
        site.exchange()


def test_mixing_up_site_and_distributed_optimizer_is_refused(connect):
    (job,) = connect(1, mode="rounds")
    model = nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters())
    with fails("INVALID", "job must be", "not SGD"):
        Site(model, optimizer)
    with fails("INVALID", "include must be a function", "not list"):
        Site(model, job, include=["weight"])
    with fails("INVALID", "mode=rounds", "gradwire.torch.Site"):
        gradwire.torch.DistributedOptimizer(optimizer, model, job=job)
    assert Site(model, job).exchange().counted


@pytest.mark.parametrize("outer", OUTER)
def test_frozen_weights_are_the_lowest_sites_bit_for_bit_and_travel_once(join, monkeypatch, outer):
    models = [Net(0), Net(1)]
    for rank, model in enumerate(models):
        model.codes = nn.Parameter(torch.full([3], 0.1 + rank).double(), requires_grad=False)
    expected = copy.deepcopy(models[0].frozen.state_dict())
    sites = join(models, **OUTER[outer][0])
    for site in sites:
        assert not {"codes", "frozen.weight", "frozen.bias"} & site._remotes.keys()
        monkeypatch.setattr(site.job, "_stored", None)
    for round_ in range(3):
        for rank, model in enumerate(models):
            train(model, rank, round_)
        reports(sites, (7, 13))
    for model in models:
        torch.testing.assert_close(model.frozen.state_dict(), expected, rtol=0, atol=0)
        assert torch.equal(model.codes, torch.full([3], 0.1).double())


def test_a_weight_that_is_frozen_between_rounds_stays_and_may_be_unfrozen_again(join):
    models = [Net(0), Net(1)]
    sites = join(models, **OUTER["diloco"][0])
    for round_, frozen in enumerate([False, True, True, False]):
        before = models[0].conv.weight.detach().clone()
        for rank, model in enumerate(models):
            model.conv.requires_grad_(not frozen)
            train(model, rank, round_)
            model.conv.requires_grad_(False)  # which must not hide that it was trained
        reports(sites, (7, 13))
        assert torch.equal(models[1].conv.weight, before) == frozen
        assert torch.equal(models[1].conv.weight, models[0].conv.weight)


def test_a_weight_that_was_frozen_at_the_start_must_not_change(join):
    model = Net(0)
    (site,) = join([model])
    model.frozen.requires_grad_()
    site.exchange()
    train(model, 0, 0)
    with fails("INVALID", "'frozen.bias' has changed", "freeze it afterwards"):
        site.exchange()
    site.pull()
    assert torch.equal(model.frozen.bias, Net(0).frozen.bias)
    assert site.exchange().counted


def test_a_late_site_with_its_own_token_gets_the_frozen_weights(job):
    tokens = [
        job.gradwire("token", "issue", str(rank), site_list="sites").wait().stdout.strip()
        for rank in range(2)
    ]
    rounds = {"mode": "rounds", "quorum": 1, "round_time": "50ms", "site_list": "sites"}
    address = job.coordinator(1, 2, role="server", **rounds).address
    models = [Net(0), Net(1)]
    with gradwire.connect(coordinator=address, token=tokens[1]) as early:
        assert Site(models[1], early).exchange().counted
        with gradwire.connect(coordinator=address, token=tokens[0]) as late:
            site = Site(models[0], late)
            torch.testing.assert_close(models[0].state_dict(), Net(1).state_dict(), rtol=0, atol=0)
            assert site.exchange().counted


def test_sites_that_freeze_different_weights_are_refused(connect):
    first, second = connect(2, mode="rounds")
    Site(Net(0), first)
    model = Net(1)
    model.conv.requires_grad_(False)
    with fails("MISMATCH", "'conv.weight' is frozen at this site"):
        Site(model, second)


@pytest.mark.parametrize(("before", "after"), [(False, False), (False, True), (True, False)])
def test_a_restore_has_the_frozen_weights_and_may_change_which_they_are(job, join, before, after):
    """Gradwire 0.3 saved frozen weights as declared tensors, as the last case does."""
    model, models = Net(0), [Net(1), Net(2)]
    model.frozen.requires_grad_(before)
    (site,) = join([model], {"checkpoint_root": job.directory})
    train(model, 0, 0)
    site.exchange()
    site.job.checkpoint(job.directory / "saved")
    for fresh in models:
        fresh.frozen.requires_grad_(after)
    sites = join(models, {"restore": "saved"})
    for round_ in (1, 2):
        torch.testing.assert_close(models[1].state_dict(), model.state_dict())
        assert reports(sites)[0] == gradwire.Round(round_, {0: 30, 1: 10}, True)


def test_a_scratch_tensor_is_in_no_round(connect):
    (member,) = connect(1, mode="rounds")
    scratch, weight = (member.declare(name, torch.ones(2)) for name in (".gradwire.scratch.s", "w"))
    with fails("INVALID", "scratch tensor"):
        scratch.push(torch.zeros(2))
    assert weight.exchange(torch.zeros(2)).tolist() == [0, 0]
    assert scratch.pull().tolist() == [1, 1]


def test_include_keeps_a_table_at_home(join):
    model = nn.Sequential(gradwire.torch.Embedding(2), nn.Linear(2, 2))
    (site,) = join([model], include=lambda name: not name.endswith("anchor"))
    assert site.exchange().counted
    with fails("INVALID", "'0.anchor' stands for a table"):
        Site(model, site.job)


def test_an_export_of_the_rounds_is_the_whole_state_dict(job, join):
    model, fresh = Net(0), Net(1)
    (site,) = join([model], {"checkpoint_root": job.directory})
    train(model, 0, 0)
    site.exchange()
    site.job.checkpoint(job.directory / "saved")
    job.gradwire("checkpoint", "export", "saved", "model.safetensors").wait()
    path = job.directory / "model.safetensors"
    gradwire.torch.load_export(fresh, tensors := safetensors.torch.load_file(path))
    for state in tensors, fresh.state_dict():
        torch.testing.assert_close(state, model.state_dict(), rtol=0, atol=0)
    with fails("INVALID", "load_file"):
        gradwire.torch.load_export(fresh, path)


@pytest.mark.time_limit(300)
def test_the_example_learns(job):
    if not Path("/usr/share/datasets/fashion-mnist").exists():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    job.timeout *= 8
    script = Path(__file__).parents[2] / "examples" / "torch" / "federated.py"
    command = [sys.executable, str(script), "--compress=int8", "--rounds=3", "--steps=25"]
    log = job.train(command, servers=1, trainers=2, mode="rounds", env={"OMP_NUM_THREADS": 1}).log
    assert "round 2: sites [0, 1] counted" in log
    assert float(re.findall(r"test accuracy (\S+)", log)[-1]) > 0.65


def test_a_distributed_optimizer_is_refused_under_rounds(connect):
    (member,) = connect(1, mode="rounds", quorum=1)
    model = nn.Linear(2, 2)
    with fails("INVALID", "mode=rounds", "gradwire.torch.Site"):
        gradwire.torch.DistributedOptimizer(torch.optim.Adam(model.parameters()), model, job=member)
