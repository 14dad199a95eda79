"""The Python package and gradwire.torch under mode=async."""

import numpy as np
import pytest


def test_a_push_is_applied_at_once_and_only_pulls_are_held_back(connect):
    fast, slow = connect(2, mode="async")
    ones = np.ones(10, np.float32)
    w, v = (job.declare("w", np.zeros(10, np.float32), lr=1, staleness=1) for job in (fast, slow))
    assert w.exchange(ones).tolist() == [-1] * 10
    w.push(ones)
    values = np.zeros(10, np.float32)
    held = w.pull(values, wait=False)
    assert v.pull().tolist() == [-2] * 10
    assert not held.done()
    v.push(4 * ones)
    held.wait()
    assert (values.tolist(), w.step) == ([-6] * 10, 3)


@pytest.mark.time_limit(200)
def test_the_optimizer_steps_on_each_ranks_own_gradient(job, script):
    job.timeout *= 4
    command = script("""
        from pathlib import Path

        import torch

        model = torch.nn.ParameterList([torch.zeros(4), torch.zeros(2)])
        model.register_buffer("seen", torch.tensor(0))
        opt = gradwire.torch.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=1), model)

        def backward(scale=lambda loss: loss):
            opt.zero_grad()
            scale(model[0].sum() * (1 + RANK)).backward()

        def agreed():
            opt.job.barrier()
            state = model[0].tolist(), model[1].tolist()
            opt.job.barrier()
            assert state == ([state[0][0]] * 4, [0, 0])
            return state[0][0]

        if RANK == 1:
            await_file("ahead")
        for _ in range(2 - RANK):
            backward()
            model.seen += 1 + 4 * RANK
            opt.step()
        Path("ahead").touch()
        opt.job.barrier()
        assert (model.seen, opt.steps) == (5, 3)  # after agreed(), the other may have stepped on
        assert agreed() == -4

        for clip in (opt.clip_grad_norm_, lambda n: torch.nn.utils.clip_grad_norm_(model[0], n)):
            backward()
            assert clip(1) == 2 * (1 + RANK)
            opt.step()
        assert abs(agreed() + 6) < 1e-4
        model.load_state_dict({"0": torch.ones(4), "1": torch.zeros(2), "seen": torch.tensor(0)})
        with fails("INVALID", "mode=async", "load_state_dict"):
            opt.step()
        opt.load_state_dict(opt.state_dict())
        assert agreed() == 1

        # Rank 0 skips more steps than the bound, which must not leave rank 1 waiting.
        scaler = torch.amp.GradScaler("cpu")
        for step in range(6):
            backward(lambda loss: scaler.scale(loss * (torch.inf if RANK == 0 and step else 1)))
            scaler.step(opt)
            scaler.update()
        assert agreed() == 1 - 1 - 6 * 2
        assert scaler.get_scale() == (65536 if RANK else 2048)
        backward(lambda loss: loss * torch.nan)
        with fails("NONFINITE", "'0'"):
            opt.step()
        assert agreed() == -12
    """)
    job.train(command, trainers=2, mode="async", staleness=2, env={"OMP_NUM_THREADS": 1})
