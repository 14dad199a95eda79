"""Scratch tensors, and the bookkeeping in checkpoints that nobody needs any more."""

import json

import pytest

START = """
job = gradwire.connect()
w, v = (job.declare(name, full(0), lr=1) for name in "wv")
note = job.declare(".gradwire.scratch.note", full(0, 1), rule="average")
def gossip():
    for _ in range(3):
        assert note.exchange(full(GRAD, 1))[0] == 3
"""


def saved(job, directory="saves"):
    """Each whole checkpoint's step, and its tensors' steps."""
    paths = job.directory.glob(f"{directory}/step-*/manifest.json")
    manifests = (json.loads(path.read_text()) for path in paths)
    return {
        each["step"]: {tensor["name"]: tensor["step"] for tensor in each["tensors"]}
        for each in manifests
        if not each["mid_iteration"]
    }


@pytest.mark.parametrize(
    ("ending", "status"),
    [("pass", 0), ("w.drop(), v.drop()", 0), ("note.push(None); job.abort()", 1)],
)
def test_scratch_tensors_are_in_no_iteration_and_no_checkpoint(job, script, ending, status):
    trainer = script(f"""{START}
for _ in range(5):
    w.push(full(1))
    gossip()
    v.push(full(1))
    gossip()
{ending}
""")
    job.run(trainer, checkpoint_dir="saves", checkpoint_every=2, checkpoint_keep=0).wait(status)
    assert saved(job) == {step: {"w": step, "v": step} for step in (2, 4, 5)}


def test_a_job_of_scratch_tensors_has_nothing_to_save(job, script):
    trainer = script("""
        job = gradwire.connect()
        for mode in ("sync", "async"):
            note = job.declare(f".gradwire.scratch.{mode}", full(0), rule="average", mode=mode)
            for _ in range(5):
                note.push(full(1))
    """)
    job.train(trainer, checkpoint_dir="saves", checkpoint_every=2)
    assert not list(job.directory.glob("saves/step-*"))


def test_a_scratch_push_is_not_training_past_a_barrier(job, script):
    trainer = script(f"""{START}
w.push(full(1))
if RANK == 0:
    job.barrier()
    w.push(full(1))
else:
    note.push(None)
""")
    job.train(trainer)


def test_it_is_where_the_servers_only_average(job, script):
    trainer = script("""
        job = gradwire.connect()
        mean = job.declare(".gradwire.scratch.mean", full(0), rule="average")
        if RANK == 0:
            job.barrier()
            with fails("INVALID", "trained on"):
                mean.push(full(1))
        else:
            mean.push(full(1))
    """)
    job.train(trainer)


def test_a_scratch_push_is_not_held_back_by_a_pause(job, script):
    trainer = script(f"""{START}
job.end_iteration()
if RANK == 1:
    note.push(None)
pushing = w.push(full(1), wait=False)
job.end_iteration()
if RANK == 0:
    note.push(None)
pushing.wait()
""")
    run = job.train(trainer, trainers=2, checkpoint_dir="saves", checkpoint_every=1)
    assert saved(job)[1]["w"] == 1, run.log


@pytest.mark.parametrize(("has_model", "step"), [(True, 2), (False, 6)])
def test_the_status_counts_scratch_steps_only_if_there_are_no_others(job, script, has_model, step):
    trainer = script(f"""
        job = gradwire.connect()
        note = job.declare(".gradwire.scratch.note", full(0, 1), rule="average")
        for _ in range(6):
            note.push(full(1, 1))
        if {has_model}:
            w = job.declare("w", full(0))
            w.push(None), w.push(None)
        await_file("go")
    """)
    cluster = job.start(trainer, servers=1)

    def has_news(status):
        return sorted(each["step"] for each in status["tensors"]) == sorted({step, 6})

    assert job.status_when(cluster.address, has_news, "the last steps")["step"] == step


OBSOLETE = {".gradwire.1.ranks3", ".gradwire.1.steps", ".gradwire.2.steps", ".gradwire.ddp.0"}


@pytest.mark.parametrize("declared", ["wv", "w"])
def test_obsolete_bookkeeping_stays_only_while_stored_tensors_are_undeclared(job, script, declared):
    writer = script(f"""
        job = gradwire.connect()
        for name in ["w", "v", ".gradwire.1.other.steps", *{sorted(OBSOLETE)}]:
            job.declare(name, full(0), rule="average").push(full(1))
    """)
    job.train(writer, checkpoint_dir="old")
    trainer = script(f"""
        job = gradwire.connect()
        tensors = [job.declare(name, full(0), rule="average") for name in {declared!r}]
        steps = job.declare(".gradwire.1.steps", full(0), rule="average")
        job.barrier()
        steps.drop()
        for tensor in tensors * 2:
            tensor.push(full(1))
    """)
    job.train(trainer, restore="old", restore_partial=declared == "w", checkpoint_dir="saves")
    kept = OBSOLETE - {".gradwire.1.steps"} if declared == "w" else set()
    assert set(saved(job)[3]) == {"w", "v", ".gradwire.1.other.steps"} | kept
