"""A scheduler that the script steps as usual, on a rank that misses steps."""

import pytest
from harness import assert_mentions

ONE_THREAD = {"OMP_NUM_THREADS": 1}

pytestmark = [pytest.mark.time_limit(200), pytest.mark.unsanitized]

# Every gradient is 1, so the values are minus the sum of the rates, whichever ranks took part.
RECIPE = """
    import time
    from pathlib import Path

    import torch

    model = torch.nn.ModuleDict({"rows": gradwire.torch.Embedding(1, init="zeros")})
    model.bias = torch.nn.Parameter(torch.zeros(1))
    opt = gradwire.torch.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=1), model)
    scheduler = torch.optim.lr_scheduler.LambdaLR(opt, lambda step: 1 + step)
    row = torch.tensor([0])

    def step():
        opt.zero_grad()
        (model.rows(row).sum() + model.bias).backward()
        opt.step()
        if not os.environ.get("BY_EPOCH") or opt.steps % 2 == 0:
            scheduler.step()

    def values():
        return [model.bias.item(), model.rows.table.peek(row).item()]
"""

ALONE_IN_THE_END = """
    before, rate = values(), 1 + opt.steps
    step()
    assert values() == [value - rate for value in before], (before, values(), rate)
    assert scheduler.last_epoch == opt.steps
    say("level")
"""

REPLACED = """
    if RANK == 1 and not Path("crashed").exists():
        for _ in range(3):
            step()
        Path("crashed").touch()
        os._exit(1)
    while RANK == 0 and not Path("back").exists():
        step()
        time.sleep(0.02)
    if RANK == 0:
        sys.exit()
    for _ in range(5):
        step()
    assert model.bias.item() == -opt.steps * (opt.steps + 1) / 2
    Path("back").touch()
    for _ in range(5):
        step()
"""

OVERTAKEN = """
    if RANK == 0:
        for _ in range(5):
            step()
        Path("ahead").touch()
        sys.exit()
    await_file("ahead")
    step()
"""


def test_a_replacement_trains_a_table_at_the_jobs_rate(job, script):
    job.timeout *= 4
    command = script(RECIPE + REPLACED + ALONE_IN_THE_END)
    job.run(command, trainers=2, restarts=1, min_trainers=1, env=ONE_THREAD).wait().said("level")


def test_a_rank_that_a_quorum_has_overtaken_goes_on_at_the_jobs_rate(job, script):
    job.timeout *= 4
    command = script(RECIPE + OVERTAKEN + ALONE_IN_THE_END)
    job.run(command, trainers=2, quorum=1, env=ONE_THREAD).wait().said("level")


def test_after_a_restore_a_scheduler_of_steps_is_caught_up_and_one_of_epochs_refused(job, script):
    job.timeout *= 4
    five = script(RECIPE + "    for _ in range(5):\n        step()\n")
    again = script(RECIPE + ALONE_IN_THE_END)
    job.train(five, trainers=1, checkpoint_dir="steps", env=ONE_THREAD)
    job.run(again, trainers=1, restore="steps", env=ONE_THREAD).wait().said("level")
    env = ONE_THREAD | {"BY_EPOCH": 1}
    job.train(five, trainers=1, checkpoint_dir="epochs", env=env)
    log = job.run(again, trainers=1, restore="epochs", env=env).wait(1).log
    assert_mentions(log, "stepped 2 times", "this rank's 0 times", "job.attach()")


def test_a_group_that_joined_the_schedule_late_is_not_caught_up_from_its_start(job, script):
    job.timeout *= 4
    command = script("""
        import torch

        model = torch.nn.ParameterList([torch.zeros(1), torch.zeros(1)])
        opt = gradwire.torch.DistributedOptimizer(torch.optim.SGD([model[0]], lr=1), model)
        schedulers = [torch.optim.lr_scheduler.ExponentialLR(opt, 0.5) for _ in range(2)]
        for step in range(opt.steps, opt.steps + 4):
            if step >= 2 and len(opt.param_groups) == 1:
                opt.add_param_group({"params": [model[1]]})
            opt.step()
            for scheduler in schedulers:
                scheduler.step()
    """)
    settings = {"trainers": 1, "checkpoint_dir": "saves", "resume": True, "env": ONE_THREAD}
    job.train(command, **settings)
    assert_mentions(job.run(command, **settings).wait(1).log, "after 3 steps", "not those")
