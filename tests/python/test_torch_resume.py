"""What only the trainers have, such as a local optimizer's state, through saves and restarts."""

import pytest
import safetensors.torch
import torch
from harness import assert_mentions

ONE_THREAD = {"OMP_NUM_THREADS": 1}

pytestmark = [pytest.mark.time_limit(300), pytest.mark.unsanitized]

# Every rank has the same batch, so a step is the same whichever ranks take part in it.
RECIPE = """
import torch
from torch import nn, optim

def build(wrap=lambda optimizer, model: optimizer, rate=0.05):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    model.teacher = nn.Identity()
    model.teacher.register_buffer("average", torch.zeros(2))
    model.teacher.bias = nn.Parameter(torch.zeros(2), requires_grad=False)
    inner = optim.NAdam(model[0].parameters(), rate), optim.Adam(model[2].parameters(), rate)
    optimizers = [wrap(optimizer, model) for optimizer in inner]
    return model, optimizers, [optim.lr_scheduler.ExponentialLR(o, 0.99) for o in optimizers]

def take_step(model, optimizers, schedulers, step):
    model.zero_grad()
    x = torch.randn(5, 3, generator=torch.Generator().manual_seed(step))
    (model(x) - model.teacher.bias - 1).square().mean().backward()
    nn.utils.clip_grad_value_(model.parameters(), 0.2)
    for each in (*optimizers, *schedulers):
        each.step()
    with torch.no_grad():
        for layer in (model[0], model[2]):
            layer.weight.mul_(0.99)
        model.teacher.bias.lerp_(model[2].bias, 0.1)
        model.teacher.average.lerp_(model[2].bias, 0.5)
"""

TRAINS = """
def main():
    rate = float(os.environ.get("RATE", 0.05))
    model, optimizers, schedulers = build(gradwire.torch.DistributedOptimizer, rate)
    say(f"from {optimizers[0].steps}")
    while (step := optimizers[1].steps) < int(os.environ["STEPS"]):
        if f"{RANK}.{step}" == os.environ.get("CRASH") and not os.path.exists("crashed"):
            open("crashed", "w").close()
            os._exit(1)
        take_step(model, optimizers, schedulers, step)
        if f"{RANK}.{step + 1}" == os.environ.get("SAVE"):
            optimizers[0].job.checkpoint("asked")
    torch.save(model.state_dict(), f"trained{RANK}.pt")
    for optimizer in optimizers * bool(os.environ.get("CLOSE")):
        optimizer.close()
    model.optimizers = optimizers  # a cycle, as a framework's objects make

main()
__import__("gc").collect()
"""


def assert_trained(found, steps):
    exec(RECIPE, recipe := {})
    built = recipe["build"]()
    for step in range(steps):
        recipe["take_step"](*built, step)
    torch.testing.assert_close(found, dict(built[0].state_dict()), rtol=1e-4, atol=1e-5)


@pytest.fixture
def run(job, script):
    job.timeout *= 4

    def start(steps, trainers=2, env=None, **settings):
        env = ONE_THREAD | {"STEPS": steps} | (env or {})
        return job.run(script(RECIPE + TRAINS), trainers=trainers, env=env, **settings)

    return start


def trained(job, rank=0):
    return dict(torch.load(job.directory / f"trained{rank}.pt"))


def exported(job, path):
    job.gradwire("checkpoint", "export", path, "model.safetensors").wait()
    return safetensors.torch.load_file(job.directory / "model.safetensors")


def test_every_kind_of_save_has_all_of_it_and_a_resume_goes_on_as_if_unbroken(job, run):
    saving = {"checkpoint_dir": "saves", "checkpoint_every": 4, "checkpoint_keep": 0}
    log = run(10, env={"SAVE": "1.6"}, **saving).wait().log
    assert_mentions(log, "NAdam runs on the trainers", "Adam runs on the servers")
    for path, steps in [("saves/step-0000000004", 4), ("asked", 6), ("saves", 10)]:
        assert_trained(exported(job, path), steps)
    resumed = {"restore": "saves/step-0000000004", "checkpoint_dir": "closed", "env": {"CLOSE": 1}}
    run(11, trainers=1, **resumed).wait().said("from 4")
    assert_trained(trained(job), 11)
    assert_trained(exported(job, "closed"), 11)
    log = run(12, trainers=1, restore="saves", env={"RATE": 0.5}).wait(1).log
    assert_mentions(log, "this script's scheduler gives", "export")


def test_a_crash_is_saved_as_lacking_the_local_state_and_nothing_resumes_from_there(job, run):
    saving = {"checkpoint_dir": "saves", "checkpoint_every": 4, "resume": True}
    assert_mentions(run(9, env={"CRASH": "1.6"}, **saving).wait(1).log, "the state of NAdam")
    log = run(9, trainers=1, restore="saves/step-0000000006").wait(1).log
    assert_mentions(log, "the state of NAdam", "step 4")
    run(9, **saving).wait().said("from 4", count=2)
    assert_trained(trained(job), 9)


REPLACED = """
model, optimizers, schedulers = build(gradwire.torch.DistributedOptimizer)
job, replaced = optimizers[0].job, os.path.exists("crashed")
while not os.path.exists("last") or optimizers[1].steps < int(open("last").read()):
    step = optimizers[1].steps
    if RANK == int(os.environ["VICTIM"]) and step == 3 and not replaced:
        open("crashed", "w").close()
        os._exit(1)
    take_step(model, optimizers, schedulers, step)
    if not replaced:
        time.sleep(0.05)
    elif all(o._replica._in_sync for o in optimizers) and not os.path.exists("last"):
        open("next", "w").write(str(optimizers[1].steps + 6))
        os.rename("next", "last")
positions = [scheduler.last_epoch for scheduler in schedulers]
torch.save([model.state_dict(), optimizers[0].state_dict(), positions], f"trained{RANK}.pt")
"""


@pytest.mark.parametrize("victim", [0, 1])
def test_a_replacement_gets_the_others_state_and_their_schedule(job, script, victim):
    job.timeout *= 4
    command = script("import time\n" + RECIPE + REPLACED)
    job.train(command, trainers=2, restarts=1, min_trainers=1, env=ONE_THREAD | {"VICTIM": victim})
    first, second = (torch.load(job.directory / f"trained{rank}.pt") for rank in range(2))
    torch.testing.assert_close(second, first, rtol=0, atol=0)
    assert first[2] == [int((job.directory / "last").read_text())] * 2


def test_the_count_of_steps_goes_beyond_what_a_float_holds(job, script):
    job.timeout *= 4
    start = {".gradwire.1.steps": torch.tensor([2.0**24]), "0": torch.zeros(2)}
    safetensors.torch.save_file(start, job.directory / "start.safetensors")
    command = script("""
        import torch

        model = torch.nn.ParameterList([torch.zeros(2)])
        opt = gradwire.torch.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=1), model)
        for _ in range(3):
            opt.step()
        say(f"{opt.steps - 2**24} more")
    """)
    settings = {"trainers": 2, "checkpoint_dir": "saves", "resume": True, "env": ONE_THREAD}
    for more in (3, 6):
        job.run(command, restore="start.safetensors", **settings).wait().said(f"{more} more", 2)


def test_a_replacements_scaler_takes_the_others_state(job, script):
    job.timeout *= 4
    command = script("""
        import time
        from pathlib import Path

        import torch

        model = torch.nn.ParameterList([torch.zeros(2)])
        opt = gradwire.torch.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=1), model)
        scaler = torch.amp.GradScaler("cpu", init_scale=4, growth_factor=1.5, growth_interval=7)
        replaced, own = Path("crashed").exists(), 0
        while not Path("last").exists() or opt.steps < int(Path("last").read_text()):
            if RANK == 1 and opt.steps == 9 and not replaced:
                Path("crashed").touch()
                os._exit(1)
            opt.zero_grad()
            scaler.scale(model[0].sum()).backward()
            scaler.step(opt)
            scaler.update()
            if replaced and (own := own + 1) == 5:
                Path("next").write_text(str(opt.steps + 16))
                Path("next").rename("last")
            time.sleep(0.1 * (not replaced))
        assert abs(model[0][0] + opt.steps) < 1e-2, (model[0], opt.steps)
        assert opt.job.all_reduce(scaler.get_scale(), "min") == scaler.get_scale()
    """)
    job.train(command, trainers=2, restarts=1, min_trainers=1, env=ONE_THREAD)
