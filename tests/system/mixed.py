"""A deterministic job with every kind of step, for tests that must not change its bits."""

from aftermath import CHUNK, CHUNK_SIZE
from harness.tables import Workload

LABELS = ("plain", "clipped", "half", "rows")
SETTINGS = {"deterministic": True, "chunk_size": CHUNK_SIZE}
PHASES = 3
_undisturbed = {}


def script(job):
    """
    Says "phase N" as that phase begins, and trains on. It waits for "go N" only at its end, so
    whatever a test does then falls at any moment of a step.
    """
    steps = job.size(12, 3)
    Workload(job, ids=3000, size=1000, steps=PHASES * steps)
    phases = "".join(
        f"""
        say 'phase {phase}'
        repeat {steps}
            exchange plain grad=noise in_place=1 async=1; exchange clipped grad=noise async=1
            exchange half grad=noise async=1; wait
            pull_rows t own=1; push_rows t
        end
        await go{phase}
        """
        for phase in range(PHASES)
    )
    return f"""
        connect
        declare plain shape={9 * CHUNK + 5} settings='rule=adam lr=0.01'; init plain values=noise
        declare clipped shape={5 * CHUNK} settings='lr=0.1 momentum=0.9 clip_norm=1'; init clipped
        declare half shape={3 * CHUNK} type=bf16 settings='rule=adagrad'; init half values=vary
        declare t table=1 shape=5 settings='rule=adagrad lr=0.1 admit_after=2'
        write_rows t batch=all rank=0; barrier
        {phases}
        pull plain; pull clipped; pull half; dump plain; dump clipped; dump half
        peek_rows t batch=all as=rows; close
    """


def bits(*processes):
    (result,) = {tuple(p.values(label).tobytes() for label in LABELS) for p in processes}
    return result


def finish(job, trainers):
    """Lets the trainers end, and checks their bits against those of a job that nothing befell."""
    for phase in range(PHASES):
        job.release(f"go{phase}")
    for trainer in trainers:
        trainer.wait(timeout=3 * job.timeout)
        assert not trainer.reports("unexpected")
    if not _undisturbed:
        _undisturbed["bits"] = bits(job.train(script(job), servers=1, **SETTINGS))
    assert bits(*trainers) == _undisturbed["bits"]


def in_phase(cluster, phase):
    cluster.trainers[0].said(f"phase {phase}")


def settled(job, address, servers):
    """The status once that many servers have equal shares, and no copy is being made."""

    def check(status):
        shares = [s["partitions"] for s in status["servers"] if s["state"] == "live"]
        even = len(shares) == servers and max(shares) - min(shares) <= 1
        return even and not status["partitions_copying"]

    return job.status_when(address, check, f"partitions to settle on {servers} servers")
