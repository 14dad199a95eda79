"""All of a model's state_dict, by name. The ranks are threads of this process."""

import copy
import gc
import json
import weakref
from pathlib import Path

import pytest
import torch
from prelude import fails, together
from safetensors.torch import load_file, save_file
from torch import nn

import gradwire.torch
from gradwire.torch import _stored
from gradwire.torch._model_state import ModelState

pytestmark = pytest.mark.unsanitized

RELEASED = Path(__file__).parents[1] / "fixtures" / "release-0.3.0"
LARGE = 70_000  # elements of a buffer that is too large for a pack


def assert_same(ours, theirs):
    ours, theirs = (s.state_dict() if isinstance(s, nn.Module) else s for s in (ours, theirs))
    torch.testing.assert_close(dict(ours), dict(theirs), rtol=0, atol=0, equal_nan=True)


class Holder(nn.Module):
    def __init__(self, **buffers):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(2))
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self, inputs):
        return inputs[:, :2] * self.weight


class Net(nn.Module):
    """It has something of every kind that safetensors can hold."""

    def __init__(self, seed, order="ab"):
        super().__init__()
        draw = torch.Generator().manual_seed(seed)
        self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3)
        self.second.weight = self.first.weight
        self.frozen, self.twin = nn.Linear(3, 3).requires_grad_(False), nn.Linear(3, 3)
        self.twin.weight = self.frozen.weight
        for name in order:
            setattr(self, name, nn.BatchNorm1d(3))
        self.codes = nn.Parameter(torch.zeros(5, dtype=torch.int8), requires_grad=False)
        for dtype in ("bool", "int32", "bfloat16", "float16", "float64", "complex64"):
            self.register_buffer(f"of_{dtype}", torch.zeros(2, 3, dtype=getattr(torch, dtype)))
        self.register_buffer("large", torch.zeros(LARGE))
        self.register_buffer("empty", torch.zeros(0, 2))
        self.register_buffer("same", self.of_int32)
        self.register_buffer("turned", torch.zeros(2, 3).t())
        for value in self.state_dict().values():
            value.copy_(torch.rand(value.shape, generator=draw) * 100 // 1 / 32)
        self.of_float64.view(-1)[:3] = torch.tensor([torch.nan, -torch.inf, 1e-300 + seed])

    def forward(self, inputs):
        hidden = self.twin(self.frozen(self.second(self.first(inputs))))
        self.of_int32 += 1
        self.of_bfloat16 = self.of_bfloat16 + inputs[:2].bfloat16()
        return self.a(hidden + 5) * self.b(hidden - 9)


def wrap(member, model, **more):
    trained = [value for value in model.parameters() if value.requires_grad]
    optimizer = torch.optim.SGD(trained, lr=0.01)
    return gradwire.torch.DistributedOptimizer(optimizer, model, job=member, **more)


def train(model, optimizer, steps=2, width=3):
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(4, width)).square().mean().backward()
        optimizer.step()


class Ranks:
    """The ModelStates of one model on every rank, with no optimizer."""

    def __init__(self, members, models, broadcast=True, owned=lambda model: set()):
        self.members, self.models = members, models
        self.states = together(
            lambda member, m: ModelState(member, m, "", ".gradwire.1", owned(m), broadcast),
            members,
            models,
        )

    def step(self, leader=0):
        shares = [state.share(rank == leader) for rank, state in enumerate(self.states)]
        for state, requests in zip(self.states, shares, strict=True):
            for request in requests:
                request.wait()
            state.land()


@pytest.fixture
def start(job, connect):
    return lambda trainers=1, **more: connect(trainers, checkpoint_root=job.directory, **more)


@pytest.fixture
def export(job):
    """export(member) saves the job in `saved`, and returns the export of that."""

    def save_and_export(member=None, source="saved"):
        if member:
            member.checkpoint(job.directory / "saved")
        job.gradwire("checkpoint", "export", source, "model.safetensors").wait()
        return load_file(job.directory / "model.safetensors")

    return save_and_export


def puts_of(member, monkeypatch):
    names, put = [], member._stored.put
    monkeypatch.setattr(member._stored, "put", lambda n, *rest: (names.append(n), put(n, *rest)))
    return names


# ---- Through the optimizer ----


def test_ranks_start_from_the_lowest_and_an_export_is_the_whole_state_dict(start, export):
    members, models = start(2), [Net(0), Net(1)]
    optimizers = together(wrap, members, models)
    assert_same(models[1], Net(0))
    together(train, models, optimizers)
    assert_same(*models)
    assert models[1].a.num_batches_tracked == Net(0).a.num_batches_tracked + 2
    tensors = export(members[0])
    assert_same(tensors, models[0])
    for load in nn.Module.load_state_dict, gradwire.torch.load_export:
        load(fresh := Net(2), tensors)
        assert_same(fresh, models[0])


@pytest.mark.parametrize("source", ["saved", "model.safetensors"])
def test_a_restore_goes_by_name(job, start, export, source):
    (member,), model = start(), Net(0)
    train(model, wrap(member, model))
    export(member)
    members, models = start(2, restore=source), [Net(1, "ba"), Net(2, "ba")]
    optimizers = together(wrap, members, models)
    assert_same(models[0], model)
    assert_same(models[1], model)
    together(train, models, optimizers)
    assert_same(export(members[0]), models[0])


@pytest.mark.parametrize("absent", [("first", "frozen"), ("second", "twin")])
def test_a_model_file_may_have_other_float_types_and_either_name_of_a_tie(job, start, absent):
    expected = Net(0)
    tensors = {
        name: (value.double() if value.is_floating_point() else value).contiguous().clone()
        for name, value in expected.state_dict().items()
        if name not in [f"{module}.weight" for module in absent]
    }
    save_file(tensors, job.directory / "given.safetensors")
    members, models = start(2, restore="given.safetensors"), [Net(1), Net(2)]
    optimizers = together(wrap, members, models)
    for model in models:
        assert_same(model, expected)
        assert model.twin.weight is model.frozen.weight
    together(train, models, optimizers, [3, 3])


@pytest.mark.parametrize(
    ("value", "status", "words"),
    [
        (torch.zeros(4), "MISMATCH", "shape"),
        (torch.full([3], 1e300, dtype=torch.float64), "OVERFLOW", "too large"),
    ],
)
def test_a_frozen_weight_that_does_not_fit_is_refused(job, start, value, status, words):
    save_file({"frozen.bias": value}, job.directory / "given.safetensors")
    (member,) = start(restore="given.safetensors")
    with fails(status, "'frozen.bias'", words):
        wrap(member, Net(0))


def test_an_export_loads_with_from_pretrained(job, start, export):
    import transformers

    config = transformers.GPT2Config(
        vocab_size=20, n_positions=8, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    (member,), model = start(), transformers.GPT2LMHeadModel(config)
    model.transformer.wpe.requires_grad_(False)
    optimizer, words = wrap(member, model), torch.arange(8)[None]
    model(words, labels=words).loss.backward()
    optimizer.step()
    export(member)
    config.save_pretrained(job.directory)
    loaded, report = model.from_pretrained(job.directory, output_loading_info=True)
    assert not any(report.values())
    assert_same(loaded, model)


@pytest.mark.filterwarnings("ignore")
def test_quantization_aware_training_resizes_buffers_and_is_restored(start, export):
    from torch.ao import quantization

    def build():
        model = nn.Sequential(quantization.QuantStub(), nn.Linear(3, 8))
        model.qconfig = quantization.get_default_qat_qconfig("fbgemm")
        return quantization.prepare_qat(model)

    members, models = start(2), [build(), build()]
    together(train, models, together(wrap, members, models))
    assert models[1][1].weight_fake_quant.scale.shape == (8,)
    assert_same(*models)
    assert_same(export(members[0]), models[0])
    wrap(*start(restore="saved"), restored := build())
    assert_same(restored, models[0])


@pytest.mark.parametrize("broadcast", [True, False])
def test_the_last_save_has_the_buffers_of_the_last_step_after_a_crash(
    job, start, export, broadcast
):
    members, models = start(2, checkpoint_dir="last"), [Net(0), Net(1)]
    optimizers = together(lambda *pair: wrap(*pair, broadcast_buffers=broadcast), members, models)
    together(train, models, optimizers)
    assert torch.equal(models[0].a.running_mean, models[1].a.running_mean) == broadcast
    together(gradwire.Job.barrier, members)  # or the save waits for the survivor's last request
    members[0].abort("a crash")
    job.processes[0].wait(1)
    assert_same(export(source="last"), models[0])


def released_model():
    frozen = nn.Linear(6, 6).requires_grad_(False)
    layers = nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6), nn.Tanh(), frozen, nn.Linear(6, 2)
    saved = json.loads((RELEASED / "pytorch.json").read_text())["saved"]
    model = nn.Sequential(*layers)
    return model, {name: torch.tensor(saved[name]) for name in model.state_dict()}


def test_a_released_checkpoint_gets_names_when_it_is_restored(start, export):
    (member,), (model, saved) = start(restore=RELEASED / "pytorch"), released_model()
    optimizer = torch.optim.AdamW([value for value in model.parameters() if value.requires_grad])
    optimizer = gradwire.torch.DistributedOptimizer(optimizer, model, job=member)
    assert_same(model, saved)
    train(model, optimizer, 3, width=4)
    assert_same(export(member), model)


def test_a_released_export_loads_and_what_it_lacks_is_named(export):
    tensors, (model, saved) = export(source=RELEASED / "pytorch"), released_model()
    frozen = copy.deepcopy(model[3].state_dict(prefix="3."))
    with pytest.warns(UserWarning, match="lacks '3.weight', '3.bias'"):
        gradwire.torch.load_export(model, tensors)
    assert_same(model, saved | frozen)
    with fails("INVALID", "no '3.weight'"):
        gradwire.torch.load_export(model.requires_grad_(), tensors)
    model[1].register_buffer("more", torch.zeros(1))
    with fails("MISMATCH", "gradwire.buffers", "build the model as it was"):
        gradwire.torch.load_export(model, tensors)


def test_a_released_export_restores_with_its_buffers(start, export):
    export(source=RELEASED / "pytorch")
    (member,), (model, saved) = start(restore="model.safetensors"), released_model()
    frozen = copy.deepcopy(model[3].state_dict(prefix="3."))
    optimizer = wrap(member, model)
    assert_same(model, saved | frozen)
    train(model, optimizer, 3, width=4)
    assert_same(export(member), model)


# ---- The state itself ----


def lacks_something(member, state):
    """Saves, and says whether the servers needed anything."""
    with pytest.MonkeyPatch.context() as patch:
        puts = puts_of(member, patch)
        state.save()
    return bool(puts)


@pytest.mark.parametrize("broadcast", [True, False])
def test_ordinary_steps_put_nothing_and_leave_nothing_unsaved(start, monkeypatch, broadcast):
    ranks = Ranks(start(2), [Net(0), Net(1)], broadcast)
    puts = [puts_of(member, monkeypatch) for member in ranks.members]
    for _ in range(2):
        for model in ranks.models:
            model(torch.randn(4, 3))
        ranks.step()
    ranks.states[0].save()
    assert puts == [[], []]


def test_without_broadcast_each_rank_starts_with_its_own_buffers(start):
    ranks = Ranks(start(2), [Net(0), Net(1)], broadcast=False)
    ranks.states[1].load()
    assert_same(dict(ranks.models[1].named_buffers()), dict(Net(1).named_buffers()))
    assert_same(ranks.models[1].frozen, Net(0).frozen)


@pytest.mark.parametrize("name", ["frozen.weight", "codes", "a.running_var", "large", "turned"])
def test_a_write_between_steps_is_unsaved_until_it_is_saved(start, export, monkeypatch, name):
    ranks = Ranks(start(2), [Net(0), Net(1)])
    ranks.step()
    (model, other), state = ranks.models, ranks.states[0]
    before = copy.deepcopy(model.state_dict())
    model.state_dict()[name].numpy().flat[1] += 1
    puts = puts_of(ranks.members[0], monkeypatch)
    state.save()
    assert puts and not lacks_something(ranks.members[0], state)
    assert {put for put in puts if not put.startswith(".gradwire.")} <= {name}
    assert_same(export(ranks.members[0]), model)
    assert_same(other, before)
    ranks.states[1].load()
    assert_same(other, model)

    model.load_state_dict(before)  # as after evaluating with averaged weights
    ranks.step()
    state.save()
    assert_same(export(ranks.members[0]), before)


def test_writes_to_frozen_parameters_stay_each_ranks_own_and_buffers_do_not(start):
    ranks = Ranks(start(2), [Net(0), Net(1)])
    leader, other = ranks.models
    other.frozen.bias.data += 1
    for value in other.large, other.turned, other.of_bool:
        value.fill_(1)
    ranks.step()
    assert_same(dict(other.named_buffers()), dict(Net(0).named_buffers()))
    assert torch.equal(other.frozen.bias, leader.frozen.bias + 1)
    other.large[-1] = 7
    ranks.step(leader=1)
    assert leader.large[-1] == 7


CHANGES = {
    "grows": lambda m, n: setattr(m, "cache", torch.full([500], n)),
    "grows large": lambda m, n: setattr(m, "cache", torch.full([LARGE], n)),
    "shrinks": lambda m, n: setattr(m, "cache", torch.full([1], n)),
    "changes type": lambda m, n: setattr(m, "cache", torch.full([3], int(n))),
    "becomes None": lambda m, n: setattr(m, "cache", None),
    "gets a value": lambda m, n: setattr(m, "unset", torch.full([2], n)),
    "appears": lambda m, n: m.register_buffer("new", torch.full([2], n)),
    "is expanded": lambda m, n: setattr(m, "cache", torch.full([1], n).expand(3)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_buffers_may_change_alike_on_every_rank(start, export, change):
    def build():
        return Holder(cache=torch.zeros(3), unset=None, count=torch.tensor(0))

    ranks = Ranks(start(2), [build(), build()])
    for step in range(3):
        for rank, model in enumerate(ranks.models):
            CHANGES[change](model, 10.0 * step + rank)
            model.count += 1 + rank
        expected = copy.deepcopy(ranks.models[0].state_dict())
        ranks.step()
        assert_same(ranks.models[1], expected)
        assert not lacks_something(ranks.members[0], ranks.states[0])
    assert_same(export(ranks.members[0]), expected)
    restored = Ranks(start(2, restore="saved"), [build(), build()])
    restored.step()
    assert_same(restored.models[1], expected)


@pytest.mark.parametrize("size", [4, LARGE])
def test_buffers_whose_shapes_differ_between_ranks_are_named(start, size):
    ranks = Ranks(start(2), [Holder(cache=torch.zeros(3)) for _ in range(2)])
    ranks.models[0].cache = torch.zeros(size)
    with fails("MISMATCH", "'cache'", "(3,)", f"({size},)", "broadcast_buffers=False"):
        ranks.step()


@pytest.mark.parametrize("size", [4, LARGE])
def test_buffers_that_are_not_persistent_are_shared_and_not_saved(start, export, size):
    models = [Holder(), Holder()]
    for rank, model in enumerate(models):
        model.register_buffer("cache", torch.full([size], 1.0 + rank), persistent=False)
    ranks = Ranks(start(2), models)
    assert (models[1].cache == 1).all()
    models[0].cache += 2
    ranks.step()
    assert (models[1].cache == 3).all()
    assert list(export(ranks.members[0])) == ["weight"]


class WithExtra(Holder):
    def __init__(self, extra):
        super().__init__(edges=torch.eye(3).to_sparse(), wide=torch.zeros(2).cdouble())
        self.extra = extra

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, state):
        self.extra = state


@pytest.mark.parametrize("extra", [lambda n: {"epoch": n}, lambda n: torch.tensor([n])])
def test_extra_state_and_what_safetensors_cannot_hold_come_back(start, export, extra):
    ranks = Ranks(start(2), [WithExtra(extra(1)), WithExtra(extra(2))])
    model, state = ranks.models[0], ranks.states[0]
    assert ranks.models[1].extra == extra(2)
    model.edges, model.wide = 2 * model.edges, model.wide + 1j
    ranks.step()
    assert_same(dict(ranks.models[1].named_buffers()), dict(model.named_buffers()))
    assert not lacks_something(ranks.members[0], state)
    model.extra = extra(3)
    assert lacks_something(ranks.members[0], state)
    gradwire.torch.load_export(loaded := WithExtra(None), export(ranks.members[0]))
    restored = Ranks(start(2, restore="saved"), [WithExtra(None), WithExtra(None)])
    for fresh in loaded, *restored.models:
        assert_same(fresh, model)


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_extra_state_is_never_unpickled_unsafely(job, start, export):
    sprung = job.directory / "sprung"
    ranks = Ranks(start(), [WithExtra(Trap(sprung))])
    tensors = export(ranks.members[0])
    with fails("INVALID", "'_extra_state'", "add_safe_globals"):
        gradwire.torch.load_export(WithExtra(None), tensors)
    with fails("INVALID", "'_extra_state'", "add_safe_globals"):
        Ranks(start(restore="saved"), [WithExtra(None)])
    assert not sprung.exists()
    with fails("INVALID", "'_extra_state'", "torch.save() cannot"):
        Ranks(start(), [WithExtra(lambda: 0)])


def test_a_parameter_goes_to_an_optimizer_and_back_with_its_latest_values(start, export):
    ranks = Ranks(start(2), [Net(0), Net(1)])
    biases = [model.frozen.bias for model in ranks.models]
    expected = biases[0].data.add_(1).clone()

    def lend(member, state, bias):
        state.disown({bias})
        remote = member.declare("frozen.bias", bias.data, lr=1)
        remote.exchange(torch.ones(3), bias.data)
        remote.drop()
        member.barrier()
        state.adopt({bias})

    together(lend, ranks.members, ranks.states, biases)
    assert not lacks_something(ranks.members[0], ranks.states[0])
    assert torch.equal(export(ranks.members[0])["frozen.bias"], expected - 1)


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("broadcast", [True, False])
def test_a_replacement_reads_the_state_and_waits_for_nobody(job, start, rank, broadcast):
    ranks = Ranks(start(2, rejoin_wait="1min"), [Net(0), Net(1)], broadcast)
    model = ranks.models[0]
    model(torch.randn(4, 3))
    model.register_buffer("late", torch.ones(300))
    model.frozen.bias.data += 1
    ranks.states[0].save()
    ranks.members[rank].abort("restarting")
    with gradwire.connect(coordinator=job.processes[0].address, token=job.token, rank=rank) as new:
        assert_same(Ranks([new], [Net(2)], broadcast).models[0], model)


def test_under_a_quorum_a_step_without_the_leader_leaves_a_rank_its_buffers(start):
    ranks = Ranks(start(2, quorum=1), [Holder(count=torch.tensor(0)) for _ in range(2)])
    ranks.models[1].count += 5
    for request in ranks.states[1].share(leads=False):
        request.wait()
    ranks.states[1].land()
    assert ranks.models[1].count == 5


def test_names_are_freed_after_the_model_is_collected(start, export):
    ranks = Ranks(start(2), [Net(0), Net(1)])
    members, drops = ranks.members, [state.names_to_free() for state in ranks.states]
    ranks.models[0].large += 1
    ranks.models[0].of_bool.fill_(False)
    ranks.states[0].save()
    gone = [weakref.ref(part) for m in ranks.models for part in (m, m.large, m.frozen.weight)]
    gc.disable()
    try:
        del ranks
        assert not any(reference() is not None for reference in gone)
    finally:
        gc.enable()
    for drop in drops:
        drop()
    together(gradwire.Job.barrier, members)
    again = Ranks(members, [Holder(large=torch.zeros(2)) for _ in members])
    assert_same(export(members[0]), Holder(large=torch.zeros(2)))
    assert_same(*again.models)


@pytest.mark.parametrize(
    "layout",
    ["", "[", "{}", '[["w",true]]', '[["w",true,"F32",[2],1]]', '[["w",true,"F32",[2],-1]]'],
)
def test_an_export_refuses_a_malformed_pack(job, start, layout):
    (member,) = start()
    header = bytes(16) + len(layout).to_bytes(8, "little")
    _stored.put(member, "w", torch.zeros(2))
    _stored.put(member, ".gradwire.pack.", torch.tensor([*header, *layout.encode(), 1.0, 2.0]))
    member.checkpoint(job.directory / "saved")
    log = job.gradwire("checkpoint", "export", "saved", "model.safetensors").wait(1).log
    assert "is not a pack of buffers" in log


def test_the_state_dict_of_a_model_with_tables_is_refused(start):
    model = nn.Sequential(gradwire.torch.Embedding(4), nn.Linear(4, 1), nn.BatchNorm1d(1))
    optimizer = wrap(*start(), model)
    model(torch.arange(9)).sum().backward()
    optimizer.step()
    with fails("INVALID", "table '0.weight'", "job.checkpoint()", "submodule"):
        model.state_dict()
    assert list(model[1].state_dict()) == ["weight", "bias"]
