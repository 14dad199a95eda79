"""gradwire.torch in a job that a trainer joins and leaves."""

import pytest

pytestmark = pytest.mark.unsanitized


@pytest.mark.time_limit(200)
def test_a_newcomer_gets_the_model_and_shares_its_steps(job, script):
    """Every gradient of `always` is 1. Only the newcomer has one for `guest`, and it is 2."""
    job.timeout *= 4
    command = script("""
        import time
        from pathlib import Path

        import torch

        model = torch.nn.ParameterDict({"always": torch.zeros(300), "guest": torch.zeros(2)})
        model.register_buffer("seen", torch.tensor(0))
        opt = gradwire.torch.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=1), model)
        newcomer = opt.job.rank == 1
        assert opt.job.trainers == 3

        def step():
            opt.zero_grad()
            (model["always"].sum() + 2 * newcomer * model["guest"].sum()).backward()
            opt.clip_grad_norm_(1000)
            model.seen += not newcomer
            opt.step()

        if newcomer:
            assert model["always"][0] <= -3 and model.seen >= 3
            for _ in range(8):
                step()
            assert model["always"].unique().tolist() == [-opt.steps]
            opt.job.close()
            Path("left").touch()
        else:
            while opt.steps < 3 or not Path("left").exists():
                step()
                if opt.steps == 3:
                    print("training", flush=True)
                time.sleep(0.005)
            step()
            assert model["always"].unique().tolist() == [-opt.steps]
            assert model["guest"].tolist() == [-8, -8]
            assert model.seen == opt.steps
            opt.job.close()
    """)
    cluster = job.start(command, 2, 1, ranks=[], max_trainers=3)
    first = job.trainer(cluster.address, 0, command, env={"OMP_NUM_THREADS": 1})
    first.wait_for("training")
    job.trainer(cluster.address, None, command, env={"OMP_NUM_THREADS": 1}).wait()
    first.wait()
    cluster.wait()
