"""A job of several optimizers resumes from any checkpoint as if it had never stopped."""

import pytest
import torch

pytestmark = pytest.mark.unsanitized

ONE_THREAD = {"OMP_NUM_THREADS": 1}

# The generator's backward pass reaches the critic, whose next zero_grad() drops that gradient.
ADVERSARIES = """
    import os, time, torch
    from torch import nn

    torch.manual_seed(0)
    critic, generator, head = nn.Linear(3, 1), nn.Linear(2, 3), nn.Linear(3, 3)
    both = nn.Sequential(generator, head)
    wrap = gradwire.torch.DistributedOptimizer
    judge = wrap(torch.optim.Adam(critic.parameters(), lr=0.1), critic)
    forge = wrap(torch.optim.Adam(both.parameters(), lr=0.1), both)
    critic_steps = int(os.environ["CRITIC_STEPS"])
    end_iteration = judge.job.end_iteration if critic_steps > 1 else lambda: None

    def forgery(step):
        noise = torch.randn(4, 2, generator=torch.Generator().manual_seed(2 * step + RANK))
        return both(noise) if step >= 2 else generator(noise)

    end_iteration()
    for step in range(forge.steps, 6):
        for _ in range(critic_steps):
            judge.zero_grad()
            critic(forgery(step).detach()).square().mean().backward()
            judge.step()
        time.sleep(0.3)
        forge.zero_grad()
        (1 - critic(forgery(step))).square().mean().backward()
        forge.step()
        end_iteration()
    if RANK == 0:
        torch.save([critic.state_dict(), both.state_dict()], "trained.pt")
"""


@pytest.mark.time_limit(300)
@pytest.mark.parametrize("critic_steps", [1, 2])
def test_adversaries_resume_with_the_bits_of_a_run_that_never_stopped(job, script, critic_steps):
    job.timeout *= 4
    env = ONE_THREAD | {"CRITIC_STEPS": critic_steps}

    def train(**settings):
        job.train(script(ADVERSARIES), trainers=2, deterministic=True, env=env, **settings)
        return torch.load(job.directory / "trained.pt")

    whole = train(checkpoint_dir="saves", checkpoint_every=3, checkpoint_keep=0)
    earliest, *later = sorted(job.directory.glob("saves/step-*"))
    assert len(later) >= 2
    torch.testing.assert_close(train(restore=earliest), whole, rtol=0, atol=0)


ACCUMULATION = """
    import os, torch

    model = torch.nn.ParameterList([torch.zeros(4)])
    opt = gradwire.torch.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=1), model)
    if opt.steps:
        assert (opt.steps, model[0].tolist()) == (5, [-15] * 4)
        open("resumed", "w").close()
    for step in range(opt.steps, 7):
        opt.zero_grad()
        for part in range(3):
            if f"{step}.{part}" == os.environ.get("CRASH"):
                opt.job.barrier()
                os._exit(1)
            model[0].sum().backward()
        opt.step()
"""


@pytest.mark.time_limit(200)
@pytest.mark.parametrize("passes", [0, 2])
def test_a_crash_while_gradients_accumulate_loses_no_step(job, script, passes):
    job.timeout *= 4
    settings = {"trainers": 1, "checkpoint_dir": "saves", "resume": True}
    job.run(script(ACCUMULATION), env=ONE_THREAD | {"CRASH": f"5.{passes}"}, **settings).wait(1)
    job.train(script(ACCUMULATION), env=ONE_THREAD, **settings)
    assert (job.directory / "resumed").exists()
