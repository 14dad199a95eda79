"""ddp_hook, against the all-reduce of Gloo."""

import math

import pytest
import torch
from prelude import RANK
from ranks import on_ranks
from torch import optim
from twins import (
    Branches,
    adam,
    assert_close,
    batch,
    convolutional,
    finish,
    on_ddp,
    parameters,
    train,
)

import gradwire
from gradwire.torch import ddp_hook


def hooked(model, optimizer, **options):
    run = on_ddp(model, optimizer, **options)
    run.buckets = []

    def noting(job, bucket):
        run.buckets.append(len(bucket.parameters()))
        return ddp_hook(job, bucket)

    run.net.register_comm_hook(gradwire.torch._registry.default_job(), noting)
    return run


@pytest.mark.parametrize(
    "options", [{}, {"gradient_as_bucket_view": True}, {"static_graph": True}], ids=str
)
@on_ranks
def test_ddp_hook_serves_any_optimizer_across_a_rebuild_of_buckets(options):
    results = []
    for wrap in (on_ddp, hooked):
        model, scaler = convolutional(), torch.amp.GradScaler("cpu")
        run = wrap(model, optim.Adadelta(model.parameters()), bucket_cap_mb=1e-4, **options)
        for step in range(5):
            run.opt.zero_grad()
            factor = math.inf if (step, RANK) == (3, 1) else 1
            scaler.scale(run.net(batch(step, 4, 2, 6, 6)).square().mean() * factor).backward()
            scaler.step(run.opt)
            scaler.update()
        results.append([parameters(run), scaler.get_scale()])
    assert_close(results[1], results[0])
    assert run.buckets[0] == 6 > run.buckets[-1]


@on_ranks
def test_ddp_hook_registers_as_it_is_and_copes_with_unused_parameters():
    results = []
    for hook in (None, ddp_hook):
        model = Branches()
        run = on_ddp(model, adam(model), find_unused_parameters=True, bucket_cap_mb=1e-4)
        if hook:
            run.net.register_comm_hook(gradwire.torch._registry.default_job(), hook)
        finish(train(run, range(4)))
        results.append(parameters(run))
    assert_close(results[1], results[0])
