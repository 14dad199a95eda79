"""One run of a script, on gradwire or under DDP, and the names whose meaning depends on which.

Both sides must compute the same from the same parameters, so after each step the reference records
its parameters and then goes on from gradwire's. Rounding errors therefore do not pile up, and a
bound that suits one step suits the whole script.
"""

import contextlib
import linecache
import sys

import torch
import torch.distributed as dist
from prelude import RANK, fails, gradwire
from torch.nn.parallel import DistributedDataParallel

from gradwire.torch import DistributedOptimizer

from . import vocabulary
from .compare import REFUSED, Reading, leaves
from .vocabulary import owned

FILE = "<script>"
VERBS = ["see", "see_unless_refused", "live", "ddp", "wrap", "no_sync", "set_sync", "step"]
VERBS += ["refused", "local_grad", "clip"]


class Run:
    def __init__(self, script):
        self.script = script
        self.readings = []
        self.stepped = []  # for each step, the values that it gave its parameters
        self.net = None

    def run(self):
        self.names = vocabulary.names() | {verb: getattr(self, verb) for verb in VERBS}
        self.names["ranks"] = dist.get_world_size()
        linecache.cache[FILE] = len(self.script), None, self.script.splitlines(True), FILE
        torch.default_generator.manual_seed(RANK)
        exec(compile(self.script, FILE, "exec"), self.names)
        self.close()
        self.names.clear()
        return self

    def close(self):
        self.leave_ddp()

    @property
    def model(self):
        return self.names["model"]

    def see(self, value):
        frame = sys._getframe()
        while frame.f_code.co_filename != FILE:
            frame = frame.f_back
        self.readings.append(Reading(frame.f_lineno, value is REFUSED or leaves(value)))

    def see_unless_refused(self, read):
        """For a gradient that was left unread until step(), which gradwire need not have kept."""
        self.see(read())

    def live(self, *names):
        """Those parameters, by default all, that have a dense gradient with elements."""
        chosen = map(self.model.get_parameter, names) if names else self.model.parameters()
        sparse = {m.weight for m in self.model.modules() if getattr(m, "sparse", False)}
        return [p for p in chosen if p.grad is not None and p.numel() and p not in sparse]

    def ddp(self, model, on_both_sides, **options):
        """Called again when a parameter thaws, since DDP averages only those it began with."""
        self.leave_ddp()
        self.net = DistributedDataParallel(model, **options)
        return self.net

    def leave_ddp(self):
        if self.net:
            self.net._remove_autograd_hooks()
        self.net = None

    @contextlib.contextmanager
    def no_sync(self, *holders):
        with contextlib.ExitStack() as stack:
            for holder in holders:
                stack.enter_context(holder.no_sync())
            yield

    def set_sync(self, value, *holders):
        for holder in holders:
            holder.require_backward_grad_sync = value

    def step(self, optimizer, closure=None, scaler=None):
        self.see(scaler.step(optimizer) if scaler else optimizer.step(closure))
        self.finish_step(optimizer)

    def finish_step(self, optimizer):
        parameters = self.parameters_of(optimizer)
        self.see(parameters)
        self.stepped.append([p.detach().clone() for p in parameters])

    def parameters_of(self, optimizer):
        return owned(optimizer)


class OnGradwire(Run):
    def __init__(self, script):
        super().__init__(script)
        self.optimizers = []

    def close(self):
        super().close()
        for optimizer in self.optimizers:
            optimizer.close()

    def ddp(self, model, on_both_sides, **options):
        return super().ddp(model, on_both_sides, **options) if on_both_sides else model

    def wrap(self, optimizer):
        self.optimizers.append(DistributedOptimizer(optimizer, self.model))
        return self.optimizers[-1]

    def see_unless_refused(self, read):
        try:
            self.see(read())
        except gradwire.Error:
            self.see(REFUSED)

    def refused(self, status, call):
        with fails(status):
            call()

    def local_grad(self, optimizer, p):
        return optimizer.local_grad(p)

    def clip(self, optimizer, limit):
        return optimizer.clip_grad_norm_(limit)


class UnderDDP(Run):
    """The reference. Where gradwire is meant to differ from DDP, it does what gradwire should.

    `follows` is the run whose parameters it takes after each step. With a `jitter` other than 0,
    which is a seed, each rank's gradients are off by a few units in their last place.
    """

    def __init__(self, script, follows=None, jitter=0):
        super().__init__(script)
        self.follows = follows
        self.jitter = jitter and torch.Generator().manual_seed(100 * jitter + RANK)
        self.agreed = {}  # each parameter's values when the ranks last had the same
        self.wrapped = set()
        self.originals = {}  # the 16-bit parameter of each float32 master
        self.local = {}

    def begin(self):
        if not self.agreed:
            for p in self.model.parameters():
                dist.broadcast(p.data, 0)
                self.agreed[p] = p.detach().clone()

    def ddp(self, model, on_both_sides, **options):
        self.begin()
        for p in model.parameters():
            if p.requires_grad and p not in self.local:
                self.local[p] = None
                p.register_hook(lambda grad, p=p: self.on_gradient(p, grad))
        return super().ddp(model, on_both_sides, **options)

    def on_gradient(self, p, grad):
        if self.jitter and not grad.is_sparse:
            error = torch.randn(grad.shape, generator=self.jitter) * 2 * torch.finfo(p.dtype).eps
            grad = grad * (1 + error).to(p.dtype)
        self.local[p] = grad.clone()
        return grad

    def wrap(self, optimizer):
        self.begin()
        optimizer.defaults.setdefault("differentiable", False)  # as torch does when it loads one
        self.wrapped.add(optimizer)
        if owned(optimizer)[0].dtype == torch.bfloat16:
            optimizer = self.with_masters(optimizer)
            self.wrapped.add(optimizer)
        return optimizer

    def with_masters(self, optimizer):
        groups = []
        for group in optimizer.param_groups:
            masters = [p.detach().float() for p in group["params"]]
            self.originals.update(zip(masters, group["params"], strict=True))
            groups.append(group | {"params": masters})
        defaults = {k: v for k, v in optimizer.defaults.items() if k == "initial_accumulator_value"}
        mastered = type(optimizer)(groups, **defaults)
        mastered.zero_grad = optimizer.zero_grad
        return mastered

    def parameters_of(self, optimizer):
        return [self.originals.get(p, p) for p in owned(optimizer)]

    def no_sync(self, *_):
        return self.net.no_sync()

    def set_sync(self, value, *_):
        super().set_sync(value, self.net)

    def refused(self, status, call):
        """A call that gradwire refuses must change nothing."""

    def local_grad(self, optimizer, p):
        return self.local[p]

    def clip(self, optimizer, limit):
        return torch.nn.utils.clip_grad_norm_(self.parameters_of(optimizer), limit).float()

    def step(self, optimizer, closure=None, scaler=None):
        if optimizer in self.wrapped:
            self.settle_writes(self.parameters_of(optimizer))
        for master in owned(optimizer):
            if (p := self.originals.get(master)) is not None:
                master.copy_(master.where(~self.written(p), p.detach()))
                master.grad = None if p.grad is None else p.grad.float()
        super().step(optimizer, closure, scaler)

    def written(self, p):
        """Which elements have other bits than they were given."""
        return (p != self.agreed[p]) | (p.signbit() != self.agreed[p].signbit())

    def settle_writes(self, parameters):
        """Each parameter gets the values of the lowest rank that has changed it."""
        nobody = dist.get_world_size()
        writers = torch.tensor([RANK if self.written(p).any() else nobody for p in parameters])
        dist.all_reduce(writers, dist.ReduceOp.MIN)
        for p, writer in zip(parameters, writers.tolist(), strict=True):
            if writer != nobody:
                dist.broadcast(p.data, writer)

    def finish_step(self, optimizer):
        for buffer in self.model.buffers() if optimizer in self.wrapped else ():
            dist.broadcast(buffer, 0)
        for master in owned(optimizer):
            if master in self.originals:
                self.originals[master].data.copy_(master)
        super().finish_step(optimizer)
        values = (self.follows or self).stepped[len(self.stepped) - 1]
        for p, value in zip(self.parameters_of(optimizer), values, strict=True):
            p.data.copy_(value)
            self.agreed[p] = value
