"""Writes the script of a seed. Every script is one that DDP runs without an error."""

import functools
import random
import re
from dataclasses import dataclass

import torch

from . import pool, ranks_of, vocabulary
from .probes import Probe, draw_probe


def fill(text, **words):
    """Replaces the pool's one-letter placeholders."""
    return re.sub(rf"(?<![\w.])({'|'.join(words)})\b", lambda match: str(words[match[1]]), text)


@functools.cache
def suits(statement, shape, strides, dtype):
    p = torch.nn.Parameter(torch.empty_strided(shape, strides, dtype=dtype).fill_(1))
    p.grad = torch.ones_like(p)
    names = vocabulary.names() | {"p": p, "rank": 0, "ranks": 1}
    try:
        exec(fill(statement, G="p.grad", N=1, R=0), names)
    except (IndexError, RuntimeError, TypeError, ValueError, BufferError):
        if (len(shape), dtype) == (2, torch.float32) and p.is_contiguous() and p.numel() > 1:
            assert re.search(r"G\.item|float\(G\)", statement), f"nothing suits {statement}"
        return False
    return True


def quoted(names):
    return ", ".join(f'"{name}"' for name in names)


@dataclass
class Optimizer:
    name: str
    kind: str  # from the pool
    parameters: list[str]
    wrapped: bool = True
    scheduled: bool = False
    source: str = ""  # the expression that made it


class Author:
    def __init__(self, seed):
        self.dice, self.ranks = random.Random(seed), ranks_of(seed)
        self.lines = [f"# seed {seed}, on {self.ranks} ranks"]
        self.batches = 0
        self.references = []  # of each: its name, and whether it must still be readable
        # Whether a gradient may hold a mean. While a pass adds to one, a rank has its own share of
        # that mean in p.grad, where DDP has the mean.
        self.stale = False
        self.cached = False  # whether `cached` has the gradients
        self.overflowing = False
        self.choose()

    def chance(self, probability):
        return self.dice.random() < probability

    def some(self, items, most):
        return self.dice.sample(items, min(len(items), self.dice.randint(1, most)))

    def write(self, *lines):
        self.lines += lines

    def do(self, most, weights):
        """Takes up to `most` actions, drawn by their weights."""
        count = self.dice.randint(0, most)
        for action in self.dice.choices(list(weights), list(weights.values()), k=count):
            action()

    # ---- What holds for the whole script ----

    def choose(self):
        self.kind = self.dice.choice(pool.MODELS)
        self.half, self.sparse = "bfloat16" in self.kind, "sparse" in self.kind
        self.writes_in_forward = "max_norm" in self.kind
        plain = not (self.half or self.sparse or self.writes_in_forward)
        # A step shares the buffers once, after the first of the passes that LBFGS makes in it.
        unbuffered = plain and "Convolutional" not in self.kind
        self.style = self.dice.choices(
            ["step", "scaler", "sam", "closure", "lbfgs"],
            [12, 3 * (not self.half), 1.5 * plain, plain, 0.7 * unbuffered],
        )[0]
        # How gradients are held: anew or not at will, or always in tensors that the script keeps.
        keepers = ["free"] * 8 + ["cached", "flat"] * (not self.sparse)
        self.holding = self.dice.choice(keepers)
        self.always_zeroes = self.style != "step" or self.chance(0.7)
        self.keeps_ddp = self.chance(0.3)
        self.choose_model()
        self.choose_optimizers()

    def choose_model(self):
        self.model = eval(self.kind, vocabulary.names())
        fits = self.style != "lbfgs" and not self.half
        self.probes = [draw_probe(self.dice) for _ in range(self.dice.choice([0, 2, 3]) * fits)]
        self.model.probes.extend(Probe(*probe) for probe in self.probes)
        self.parameters = dict(self.model.named_parameters())
        self.dense = [name for name, p in self.parameters.items() if p.numel()]
        if self.sparse:
            self.dense.remove("table.weight")
        body = [name for name in self.dense if not name.startswith(("head", "probes", "table"))]
        can_freeze = body and self.holding == "free" and self.style != "lbfgs"
        self.frozen = self.some(body, 2) if can_freeze and self.chance(0.2) else []
        # The parameters that have a gradient after every pass.
        self.steady = [
            name
            for name in self.dense
            if name not in self.frozen and not name.startswith(self.model.rarely_used)
        ]

    def choose_optimizers(self):
        """The first one is wrapped, and has head.weight."""
        alone = self.style in ("closure", "lbfgs")
        firsts = ["head.weight"]
        if not alone and self.chance(0.4):
            firsts += self.some([name for name in self.steady if name != "head.weight"], 2)
        self.optimizers = []
        for index, first in enumerate(firsts):
            kinds = pool.SERVER_OPTIMIZERS * 2 + pool.LOCAL_OPTIMIZERS * (not self.half)
            kinds = pool.LBFGS if self.style == "lbfgs" else kinds
            kind = self.dice.choice([kind for kind in kinds if self.takes(kind, first)])
            wrapped = not index or self.half or self.writes_in_forward or self.chance(0.75)
            self.optimizers.append(Optimizer(f"opt{index}", kind, [first], wrapped))
        leaves_some = self.chance(0.15) and not self.writes_in_forward
        # An optimizer on the servers refuses a later group that shares memory with an earlier one.
        can_add = not self.half and "distinct=True" not in self.kind
        self.late = self.frozen if can_add and self.chance(0.5) else []
        for name in self.parameters:
            takers = [each for each in self.optimizers if self.takes(each.kind, name)]
            if name == "table.weight" and self.sparse:
                kind = self.dice.choice(pool.SPARSE_OPTIMIZERS)
                self.optimizers.append(Optimizer("sparse", kind, [name]))
            elif (
                takers and name not in firsts + self.late and not (leaves_some and self.chance(0.4))
            ):
                self.dice.choice(takers).parameters.append(name)

    def takes(self, kind, name):
        p = self.parameters[name]
        if "Muon" in kind:
            return p.ndim == 2
        if "fused" in kind and self.style == "scaler":  # it makes its state in a skipped step too
            return False
        if "LBFGS" in kind or "fused" in kind:
            return p.is_contiguous()
        return p.numel() or "Adafactor" not in kind

    @property
    def wrapped(self):
        return [each for each in self.optimizers if each.wrapped]

    @property
    def all_owned(self):
        return sum(len(each.parameters) for each in self.optimizers) == len(self.parameters)

    # ---- The beginning ----

    def begin(self):
        self.write(f"model = {self.kind}")
        self.write(*(f"model.probes.append(Probe{probe})" for probe in self.probes))
        self.write("named, dtype = dict(model.named_parameters()), model.head.bias.dtype")
        self.write(*(f'named["{name}"].requires_grad_(False)' for name in self.frozen))
        self.hooked = False
        parts = [self.wrap_in_ddp, self.make_optimizers, self.add_hooks]
        self.dice.shuffle(parts)
        for part in parts:
            part()
        self.write("see(model.state_dict())", "initial = copy.deepcopy(model.state_dict())")
        if self.style == "scaler":
            self.write('scaler = torch.amp.GradScaler("cpu", init_scale=64, growth_interval=2)')
        if self.holding == "flat":
            self.write("flat = flat_gradients(list(model.parameters()))")

    def wrap_in_ddp(self):
        unused = ", find_unused_parameters=True" * bool(self.model.rarely_used)
        self.write(f"net = ddp(model, on_both_sides={self.keeps_ddp}{unused})")

    def make_optimizers(self):
        for each in self.optimizers:
            listed = [f'named["{name}"]' for name in each.parameters]
            groups = f"[{', '.join(listed)}]"
            if len(listed) > 1 and self.style != "lbfgs" and self.chance(0.3):
                rest = ", ".join(listed[1:])
                groups = f'[{{"params": [{listed[0]}], "lr": 0.03}}, {{"params": [{rest}]}}]'
            each.source = fill(each.kind, P=groups)
            self.write(f"{each.name} = {each.source}")
            later = [f"{each.name} = wrap({each.name})"] * each.wrapped
            each.scheduled = self.chance(0.25)
            if each.scheduled:
                scheduler = fill(self.dice.choice(pool.SCHEDULERS), O=each.name)
                place = 1 if self.half else self.dice.randint(0, 1)
                later.insert(place, f"{each.name}_schedule = {scheduler}")
            self.write(*later)

    def add_hooks(self):
        if self.chance(0.2):
            fresh = self.always_zeroes and self.all_owned
            hooks = pool.GRADIENT_HOOKS + pool.ACCUMULATION_HOOKS * fresh
            names = [name for name in self.dense if name not in self.frozen]
            for name in self.some(names, 2):
                self.write(f'p = named["{name}"]; {self.dice.choice(hooks)}')
            self.hooked = True

    # ---- Statements about some parameters ----

    def pick(self, statements, names=None):
        """Returns some parameters' names, and a statement that suits them."""
        names = self.some(names or self.dense, 3)
        layouts = [(p.shape, p.stride(), p.dtype) for p in map(self.parameters.get, names)]
        # From forward to step(), the ranks have different values in a table with a max_norm.
        differs = self.writes_in_forward and "table.weight" in names
        while True:
            statement = self.dice.choice(statements)
            if differs and statement in pool.EDITS and re.search(r"p\.detach|p >", statement):
                continue
            if "dist." in statement or all(suits(statement, *layout) for layout in layouts):
                break
        grad = "cached[p]" if self.cached and self.chance(0.7) else "p.grad"
        return names, fill(statement, G=grad, N=self.dice.randrange(100))

    def on_gradients(self, statements, form="{}", alone=0.0, names=None):
        names, statement = self.pick(statements, names)
        self.write_maybe_alone(f"for p in live({quoted(names)}): {form.format(statement)}", alone)

    def write_maybe_alone(self, line, probability):
        if self.chance(probability):
            self.write(f"if rank == {self.dice.randrange(self.ranks)}:", f"    {line}")
        else:
            self.write(line)

    def read(self):
        self.on_gradients(pool.COPIES + pool.READS, "see([{}])", alone=0.4)

    def read_unless_refused(self):
        self.on_gradients(pool.COPIES + pool.READS, "see_unless_refused(lambda: [{}])", alone=0.4)

    def read_norm(self):
        self.on_gradients(pool.NORMS, "see({})", alone=0.4)

    def read_others(self):
        lines = ["see([p.grad is None for p in model.parameters()])"]
        lines += ["see(flat)", "see(flat.norm())"] * (self.holding == "flat")
        lines += ["see(model.table.weight.grad)"] * 2 * self.sparse
        self.write_maybe_alone(self.dice.choice(lines), 0.4)

    def use_probe(self):
        if self.probes and not self.overflowing:
            index = self.dice.randrange(len(self.probes))
            if self.model.probes[index].can_edit() and self.chance(0.5):
                self.write(f"if live('probes.{index}.weight'): model.probes[{index}].edit()")
            else:
                self.write_maybe_alone(f"see(model.probes[{index}].read())", 0.4)

    def keep_reference(self):
        lazy = self.chance(0.6) or self.half
        names, value = self.pick(pool.LAZY_REFERENCES if lazy else pool.REFERENCES)
        name = f"kept{len(self.references)}"
        self.write(f"{name} = [{value} for p in live({quoted(names)})]")
        self.references.append({"name": name, "lazy": lazy, "refusable": False})

    def read_reference(self):
        if self.references:
            kept = self.dice.choice(self.references)
            form = "see_unless_refused(lambda: {})" if kept["refusable"] else "see({})"
            self.write_maybe_alone(form.format(kept["name"]), 0.3)

    def scale(self):
        if self.holding == "flat" and self.chance(0.4):
            self.write("flat.mul_(0.5)")
        else:
            self.on_gradients(pool.SCALINGS)

    def edit(self):
        replacements = pool.REPLACEMENTS * 2 * (self.holding == "free")
        self.on_gradients(pool.EDITS + pool.COLLECTIVE_EDITS + replacements)

    def drop(self):
        names = [name for name in self.dense if not name.startswith(("head", "probes"))]
        if names and self.holding == "free" and self.style == "step":
            self.write(f'named["{self.dice.choice(names)}"].grad = None')

    def clip_norm(self):
        if not self.overflowing:
            self.clip_by_2_norm()

    def clip_by_2_norm(self):
        clips = list(pool.NORM_CLIPS)
        if not self.sparse:
            clips += ["see(nn.utils.clip_grad_norm_(model.parameters(), 0.2))"] * 2
            clips += [f"see(clip({self.dice.choice(self.wrapped).name}, 0.1).float())"] * 2
        self.write(self.dice.choice(clips))

    def clip_otherwise(self):
        self.write(self.dice.choice(pool.CLIPS))

    def write_parameters(self, statements=pool.UNNOTICED_WRITES + pool.WRITES):
        names, statement = self.pick(statements)
        for name in names:
            self.write(f'p = named["{name}"]', statement)

    def write_unnoticed(self):
        self.write_parameters(pool.UNNOTICED_WRITES)

    def write_model(self):
        self.write(self.dice.choice(pool.MODEL_WRITES))

    def write_differently(self):
        """Only where a step() comes next that is not skipped, and so settles the difference."""
        if self.style not in ("step", "scaler") or self.overflowing or "distinct=True" in self.kind:
            return
        owned = [name for each in self.wrapped for name in each.parameters if name in self.dense]
        writers = self.some(range(self.ranks), self.ranks)
        for rank in sorted(writers):
            names, statement = self.pick(pool.UNNOTICED_WRITES + pool.WRITES, owned[:3])
            self.write(f"if rank == {rank}:", f'    p = named["{names[0]}"]', f"    {statement}")

    # ---- Statements about optimizers ----

    def read_state(self):
        whole_only = self.half or "empty" in self.parameters
        statement = self.dice.choice(pool.STATE_READS[: 2 if whole_only else None])
        self.write_maybe_alone(f"see([{fill(statement, O=self.any_optimizer().name)}])", 0.4)

    def any_optimizer(self):
        return self.dice.choice(self.optimizers)

    def edit_state(self):
        each, statement = self.any_optimizer(), self.dice.choice(pool.STATE_EDITS)
        # torch's Adagrad cannot lose its state, and weight decay cannot go with sparse gradients.
        unfit = [
            "Adagrad" in each.kind and re.search("pop|clear", statement),
            each.name == "sparse" and "weight_decay" in statement,
            "LBFGS" in each.kind and "state_arrays" in statement,
        ]
        if not any(unfit):
            self.write(fill(statement, O=each.name))

    def save_or_load_state(self):
        name = self.any_optimizer().name
        if f"{name}_saved = saved_and_loaded({name}.state_dict())" not in self.lines:
            self.write(f"{name}_saved = saved_and_loaded({name}.state_dict())")
        elif not self.late:
            self.write(f"{name}.load_state_dict(copy.deepcopy({name}_saved))")

    def resume(self):
        """A new optimizer takes the place of one, as after a checkpoint of the script's own."""
        each = self.dice.choice(self.wrapped)
        if each.scheduled or self.late or self.half:
            return
        later = [f"{each.name} = wrap({each.name})", f"{each.name}.load_state_dict(saved)"]
        self.dice.shuffle(later)
        self.write(f"saved = saved_and_loaded({each.name}.state_dict())")
        self.write(f"{each.name} = {each.source}", *later)

    def thaw(self):
        if not self.frozen:
            return
        name = self.frozen[0]
        self.frozen = self.frozen[1:]
        self.write(f'named["{name}"].requires_grad_(True)')
        takers = [
            each
            for each in self.optimizers
            if self.takes(each.kind, name) and not each.scheduled and "Adagrad" not in each.kind
        ]
        if name in self.late and takers:
            taker = self.dice.choice(takers)
            taker.parameters.append(name)
            self.write(f'{taker.name}.add_param_group({{"params": [named["{name}"]], "lr": 0.04}})')
        self.wrap_in_ddp()

    # ---- The parts of an iteration ----

    def zeroing(self):
        """Returns a line that zeroes the gradients."""
        each = "; ".join(f"{each.name}.zero_grad(X)" for each in self.optimizers)
        to_none = ["model.zero_grad()", "for p in model.parameters(): p.grad = None"]
        in_place = ["model.zero_grad(set_to_none=False)"]
        if not self.sparse:
            in_place += ["for p in live(): p.grad.zero_()", "for p in live(): p.grad.data.zero_()"]
        if self.all_owned or self.style == "step":
            to_none += [fill(each, X="")] * 4
            in_place += [fill(each, X="set_to_none=False")] * 2
        if self.holding == "flat":
            in_place += ["flat.zero_()"] * 3
        line = self.dice.choice(in_place + to_none * (self.holding == "free"))
        self.stale = self.stale and line.startswith("opt") and not self.all_owned
        return line

    def zero(self):
        self.write(self.zeroing())

    def zero_everything(self):
        self.write(f"model.zero_grad(set_to_none={self.holding == 'free'})")
        self.stale = False

    def loss(self):
        self.batches += 1
        return f"net({self.batches})"

    def backward_of(self, loss):
        return f"{f'scaler.scale({loss})' if self.style == 'scaler' else loss}.backward()"

    def accumulate(self):
        """A pass that is not the last before step()."""
        backward = self.backward_of(self.loss())
        holders = ", ".join(each.name for each in self.wrapped)
        holders = "net" if self.keeps_ddp and self.chance(0.6) else holders
        way = self.dice.choice(["no_sync", "no_sync", "attribute"] + ["sync"] * (not self.hooked))
        if way == "sync":
            self.write(backward)
            self.stale = True
            self.use_means(2)
            return
        if way == "no_sync":
            self.write(f"with no_sync({holders}): {backward}")
        else:
            self.write(f"set_sync(False, {holders})", backward, f"set_sync(True, {holders})")
        if not self.stale:
            self.do(2, {self.read: 2, self.read_norm: 1, self.edit_own: 1})

    def edit_own(self):
        self.on_gradients(pool.SCALINGS + pool.EDITS, alone=0.5, names=self.steady)

    def use_means(self, most):
        cheap = {self.read_norm: 3, self.clip_norm: 4, self.scale: 3, self.write_parameters: 1}
        reads = {self.read: 8, self.use_probe: 6, self.read_others: 2, self.read_state: 0.5}
        references = {self.keep_reference: 2, self.read_reference: 2}
        edits = {self.edit: 7, self.clip_otherwise: 2, self.drop: 0.7, self.write_model: 0.3}
        # Half of the steps leave the means on the servers.
        self.do(most, cheap | reads | references | edits if self.chance(0.6) else cheap)

    def throw_a_pass_away(self):
        if self.always_zeroes:
            self.zero()
        self.write(self.backward_of(self.loss()))
        self.stale = True
        self.use_means(2)
        self.zero()

    def be_refused(self):
        """A step that fails on every rank, and changes nothing."""
        if self.style != "step" or self.writes_in_forward:
            return
        self.zero_everything()
        rank = self.dice.randrange(self.ranks)
        if self.chance(0.4) and not self.hooked:  # a hook may make it finite
            bad = self.dice.choice(["torch.nan", "torch.inf"])
            self.write(f"({self.loss()} * ({bad} if rank == {rank} else 1)).backward()")
            self.write('refused("NONFINITE", opt0.step)')
        else:
            edits = [e for e in pool.DISAGREEMENTS if self.holding == "free" or "None" not in e]
            edit = fill(self.dice.choice(edits), G="p.grad", R=rank)
            self.write(f"{self.loss()}.backward()", "p = model.head.weight", edit)
            self.write('refused("MISMATCH", opt0.step)')
        self.write("see([list(model.parameters()), opt0.state_dict()])")
        self.outdate_references()
        self.zero_everything()

    def outdate_references(self):
        for kept in self.references:
            kept["refusable"] = kept["lazy"]

    def forward_and_backward(self):
        zeroes = self.always_zeroes or self.chance(0.5)
        passes = self.dice.choices([0, 1, 2], [7, 2, 1])[0]
        zeroes_late = zeroes and not passes and self.chance(0.2)
        if zeroes and not zeroes_late:
            self.zero()
        for _ in range(passes):
            self.accumulate()
        self.write(f"loss = {self.loss()}")
        if zeroes_late:
            self.zero()
        if self.chance(0.1):
            self.write_unnoticed()
        self.overflowing = (
            self.style == "scaler" and self.chance(0.3) and not self.writes_in_forward
        )
        if self.overflowing:
            self.write(f"if rank == {self.dice.randrange(self.ranks)}: loss = loss * torch.inf")
        self.write(self.backward_of("loss"), "see(loss)")
        if zeroes and not (passes or self.stale or self.hooked) and self.chance(0.15):
            self.write_maybe_alone("see(local_grad(opt0, model.head.weight))", 0.4)
        if self.holding == "cached" and not self.cached and not self.model.rarely_used:
            self.write("cached = {p: p.grad for p in model.parameters()}")
            self.cached = True

    def sharpen(self):
        """Sharpness-aware minimization takes its gradient from further up the slope."""
        self.write(
            "with torch.no_grad():",
            "    norm = torch.stack([p.grad.norm() for p in live()]).norm()",
            "    ascent = {p: p.grad * (0.05 / (norm + 1e-3)) for p in live()}",
            "    for p, up in ascent.items(): p.add_(up)",
        )
        self.zero()
        self.write(f"{self.loss()}.backward()", "for p, up in ascent.items(): p.data.sub_(up)")

    def step_with_closure(self):
        self.write("def closure():", f"    {self.zeroing()}", f"    loss = {self.loss()}")
        self.write("    loss.backward()")
        if self.style == "closure":
            start = len(self.lines)
            self.do(2, {self.read: 1, self.clip_norm: 1, self.edit: 1})
            self.lines[start:] = [f"    {line}" for line in self.lines[start:]]
        self.write("    return mean_over_ranks(loss)", "step(opt0, closure=closure)")

    def step(self):
        scaled = self.style == "scaler"
        if scaled and self.chance(0.6):
            self.use_means(1)
            self.write(*(f"scaler.unscale_({each.name})" for each in self.optimizers))
        self.use_means(4)
        self.do(1, {self.write_differently: 1, self.nothing: 5})
        # The servers give infinity for a norm that is NaN, so clipping by it leaves other values in
        # a step that is skipped anyway. Nothing reads them here.
        spoils = self.overflowing and not self.references and self.chance(0.5)
        if spoils:
            self.clip_by_2_norm()
        copied = self.some(self.dense, 2) if self.chance(0.15) and not spoils else []
        if copied:
            self.write(f"see([p.grad.clone() for p in live({quoted(copied)})])")
        for each in self.dice.sample(self.optimizers, len(self.optimizers)):
            self.write(f"step({each.name}{', scaler=scaler' * scaled})")
        if scaled:
            self.write("scaler.update(); see(scaler.get_scale())")
        if spoils:
            self.zero_everything()
        if copied:
            self.on_gradients(pool.COPIES + pool.READS, "see([{}])", alone=0.4, names=copied)

    def nothing(self):
        pass

    def iterate(self):
        self.write("")
        self.overflowing = False
        rare = {self.throw_a_pass_away: 1, self.be_refused: 1, self.thaw: 3, self.nothing: 3}
        self.do(1, rare)
        if self.style in ("closure", "lbfgs"):
            self.step_with_closure()
        else:
            self.forward_and_backward()
            if self.style == "sam":
                self.sharpen()
            self.step()
        self.stale = True
        self.outdate_references()
        self.write(*(f"{each.name}_schedule.step()" for each in self.optimizers if each.scheduled))
        if next(self.model.buffers(), None) is not None:
            self.write("see(list(model.buffers()))")
        self.after_step()

    def after_step(self):
        gradients = {self.read_norm: 2, self.scale: 1, self.read_unless_refused: 2}
        state = {self.read_state: 2, self.edit_state: 2, self.save_or_load_state: 1.5}
        state[self.resume] = 0.5
        writes = {self.write_parameters: 3, self.write_model: 0.5}
        self.do(2, gradients | state | writes | {self.read_reference: 3})

    def end(self):
        self.write("", "see(model.state_dict())")
        self.write(*(f"see({each.name}.state_dict())" for each in self.optimizers))
        if self.chance(0.02):
            dtype = self.dice.choice(["torch.float64", "torch.complex64"])
            self.write(f'refused("INVALID", lambda: wrap_a_layer({dtype}))')
        if self.half and self.chance(0.3):
            self.write(
                "# Each of these steps is too small for bfloat16, and they add up in the master.",
                "p = model.head.bias; p.data.fill_(1)",
                "last = wrap(optim.SGD([p], lr=0.0015))",
                "for n in range(14):",
                "    model.zero_grad(); net(n).backward(); p.grad.fill_(1); step(last)",
            )


def draw(seed):
    author = Author(seed)
    author.begin()
    for _ in range(author.dice.choice([2, 3, 3, 4, 6])):
        author.iterate()
    author.end()
    return "\n".join(author.lines) + "\n"
