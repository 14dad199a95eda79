"""mode=rounds: the values, who counts, and what is refused."""

import re
import signal
import time
import urllib.request
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from harness import assert_mentions
from harness.job import free_port
from harness.reference import CHUNK, assert_same, mean, pattern, rounded

tcp_only = pytest.mark.tcp_only

SIZE = 5 * CHUNK + 3
AVERAGE = "settings=rule=average"
MODEL = f"""
    connect; declare w shape={SIZE} {AVERAGE}; declare b shape=7 seed=1 {AVERAGE}; init w; init b
"""
PUSH = "push w grad=noise weight=1,2,5; push b grad=noise weight=1,2,5"
PULL = "pull w; pull b; dump w; dump b; sites"
WEIGHTS = [1, 2, 5]


def mean_of(ranks, step, count=SIZE, seed=0):
    return mean(count, step, ranks, [WEIGHTS[rank] for rank in ranks], seed, "noise")


def counted(process, **fields):
    return [report.text for report in process.reports("sites", **fields)]


@pytest.mark.also_tsan
@pytest.mark.also_rdma
@pytest.mark.also_shm
@pytest.mark.parametrize("budget", ["1GiB", "1MiB"], ids=["in_memory", "on_disk"])
def test_each_round_is_the_weighted_mean_in_rank_order(job, budget):
    (staging := job.directory / "staging").mkdir()
    script = f"""
        {MODEL}; declare h shape={SIZE} type=bf16 {AVERAGE}; declare none shape=0 {AVERAGE}
        repeat 3
            exchange h grad=vary weight=1,2,5 async=1; {PUSH}; push none weight=1,2,5
            wait; dump h; pull none; {PULL}
        end
        close
    """
    run = job.train(script, mode="rounds", budget=budget, staging_dir=staging)
    for rank in range(3):
        assert counted(run, rank=rank) == [f"{step}: 0=1 1=2 2=5" for step in range(3)]
        for step in range(3):
            assert_same(run.history("w", rank=rank)[step], mean_of(range(3), step))
            assert_same(run.history("b", rank=rank)[step], mean_of(range(3), step, 7, seed=1))
            half = rounded(mean(SIZE, step, weights=WEIGHTS), "bf16")
            assert_same(run.history("h", rank=rank)[step], half)
    assert_mentions(
        run.log, "with 3 sites: rank 0 (weight 1), rank 1 (weight 2), rank 2 (weight 5)"
    )
    assert ("stages the rest on disk" in run.log) == (budget == "1MiB")
    assert not list(staging.iterdir())


def nesterov(values, gradient, state, _):
    state["buffer"] = 0.9 * state.get("buffer", 0) + gradient
    return values - 0.7 * (gradient + 0.9 * state["buffer"])


def adam(values, gradient, state, step):
    state["m"] = 0.9 * state.get("m", 0) + 0.1 * gradient
    state["v"] = 0.999 * state.get("v", 0) + 0.001 * gradient**2
    root = np.sqrt(state["v"] / (1 - 0.999 ** (step + 1)))
    return values - 0.1 * state["m"] / (1 - 0.9 ** (step + 1)) / (root + 0.001)


OUTER = {
    "rule=sgd lr=0.7 momentum=0.9 nesterov=true": nesterov,
    "rule=adam lr=0.1 eps=0.001": adam,
}


@tcp_only
@pytest.mark.parametrize("settings", OUTER, ids=["diloco", "fedadam"])
def test_an_optimizer_runs_on_the_change_and_restores_from_any_round(job, settings):
    script = f"""
        connect; declare w shape={SIZE} settings='{settings}'; init w values=noise
        until w step=4; exchange w grad=noise weight=1,2,5; end
        dump w; close
    """
    run = job.train(script, mode="rounds", checkpoint_dir="saved", checkpoint_keep=0)
    expected, state = pattern("noise", SIZE).astype(np.float64), {}
    for step in range(4):
        expected = OUTER[settings](expected, expected - mean_of(range(3), step), state, step)
    np.testing.assert_allclose(run.values("w"), expected, atol=2e-5)

    saved = dict(re.findall(r"saved step (\d+) as (\S+)", run.log))
    assert list(saved) == ["1", "2", "3", "4"]
    again = job.train(script, mode="rounds", servers=3, restore=saved["2"])
    assert re.findall(r"round (\d) closed", again.log) == ["2", "3"]
    assert_same(again.values("w"), run.values("w"))


@tcp_only
@pytest.mark.parametrize("base", [2**63 - 99, -(2**63)], ids=["largest", "smallest"])
def test_integers_stay_exact_through_rounds_checkpoints_and_exports(job, base):
    def values(rounds, **settings):
        command = [job.program("integer_site"), str(base), str(rounds)]
        run = job.train(command, trainers=2, mode="rounds", **settings)
        (line,) = set(re.findall(r"values: (.*)", run.log))
        return list(map(int, line.split()))

    expected = [round(base + Fraction(3 * index, 4)) for index in range(37)]
    assert values(1, chunk_size=64, checkpoint_dir="saved") == expected
    assert values(0, chunk_size=128, servers=3, restore="saved") == expected
    job.gradwire("checkpoint", "export", "saved", "model.safetensors").wait()
    assert values(0, restore="model.safetensors") == expected


@tcp_only
def test_a_stored_checkpoint_of_integers_restores(job):
    """It has one round of two of integer_site, from a base of 2**62."""
    fixture = Path(__file__).parents[1] / "fixtures" / "checkpoint-v1-i64"
    job.gradwire("checkpoint", "verify", fixture).wait()
    command = [job.program("integer_site"), "0", "0"]
    run = job.train(command, trainers=1, mode="rounds", restore=fixture)
    values = map(int, run.wait_for(r"values: (.*)")[1].split())
    assert list(values) == [round(2**62 + Fraction(3 * index, 4)) for index in range(37)]


@pytest.mark.also_shm
@tcp_only
def test_error_feedback_recovers_what_8_bits_leave_out(job):
    """One large change hides the small ones beside it, until their residual is sent."""
    script = f"""
        connect; declare w shape={SIZE} settings='rule=average compress=int8'; init w
        exchange w grad=0.001 poke=5 with=1 weight=1,3; dump w as=first; say pushed; await measured
        exchange w grad=null expect=INVALID; fill w values=0; pull w
        exchange w in_place=1 grad=keep weight=1,3; dump w as=second; close
    """
    cluster = job.start(script, servers=1, trainers=2, mode="rounds")
    status = job.status_when(
        cluster.address, lambda status: status["step"] == 1, "the server to report the round"
    )
    assert 2 * SIZE < status["servers"][0]["bytes_in"] - 4 * SIZE < 2.04 * SIZE
    job.release("measured")
    site = cluster.wait().trainers[0]
    expected = np.full(SIZE, 0.001)
    expected[5] = 1
    assert site.values("first")[4] == 0
    np.testing.assert_allclose(site.values("second"), expected, rtol=1e-5)


def test_a_late_site_is_told_and_counts_again_from_the_current_model(job):
    port = free_port()
    script = f"""
        {MODEL}
        push w grad=noise weight=1,2,5; release half rank=2; await half
        await closed rank=2; push b grad=noise weight=1,2,5 rank=0|1
        push b weight=5 rank=2 expect=LATE
        {PULL}; say pulled; await looked
        close rank=0; exit 0 rank=0
        await gone; barrier; {PUSH}; {PULL}; close
    """
    settings = {"quorum": 2, "round_time": "0s", "metrics": f"127.0.0.1:{port}"}
    cluster = job.start(script, mode="rounds", **settings)
    first, second, late = cluster.trainers
    first.said("pulled")
    job.release("closed")
    late.said("pulled")
    assert_mentions(late.error().text, "was late", "round 0")
    assert_same(late.values("w"), mean_of([0, 1], 0))
    assert counted(late) == ["0: 0=1 1=2"]

    status = job.status(cluster.address)
    assert status["round"] == 1
    assert [site["counted_weight"] for site in status["trainers"]] == [1, 2, 0]
    text = job.gradwire("status", coordinator=cluster.address).wait().stdout
    assert_mentions(text, "the last counted rank 0 (weight 1), rank 1 (weight 2)\n")
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as page:
        samples = page.read().decode().splitlines()
    assert {
        "gradwire_job_round 1",
        'gradwire_site_upload{rank="0",state="none"} 1',
        'gradwire_site_counted{rank="2"} 0',
        'gradwire_site_weight{rank="1"} 2',
        'gradwire_site_rounds_total{rank="1"} 1',
    } <= set(samples)
    assert_mentions(cluster.coordinator.log, "rank 1 (weight 2); without rank 2")

    job.release("looked")
    first.wait()
    job.release("gone")
    cluster.wait()
    assert counted(second)[-1] == "1: 1=2 2=5"
    assert_same(late.history("w")[-1], mean_of([1, 2], 1))


@tcp_only
def test_sites_join_late_leave_and_come_back(job):
    once = f"{MODEL}; {PUSH}; {PULL}; close"
    stays = f"{MODEL}; {PUSH}; {PULL}; await second; {PUSH}; {PULL}; close"
    waits = f"{MODEL}; say ready; {PUSH}; {PULL}; close"
    cluster = job.start(once, ranks=[1], mode="rounds", quorum=2, round_time="1h")
    first = job.trainer(cluster.address, 0, stays)
    cluster.coordinator.wait_for("a quorum has joined")
    job.status_when(
        cluster.address,
        lambda status: [site["upload"] for site in status["trainers"]] == ["whole"] * 2 + ["none"],
        "two whole uploads",
    )
    job.trainer(cluster.address, 2, once).wait()
    cluster.trainers[0].wait()
    job.trainer(cluster.address, 1, waits).said("ready")
    job.release("second")
    cluster.wait()
    assert counted(first.wait()) == ["0: 0=1 1=2 2=5", "1: 0=1 1=2"]
    assert_same(first.history("w")[1], mean_of([0, 1], 1))


@tcp_only
@pytest.mark.parametrize(
    "absence",
    [
        "close rank=2; exit 0 rank=2",
        "push w poke=0 rank=2 expect=NONFINITE",
        "barrier rank=2",
        "push w weight=0 rank=2; push b weight=0 rank=2; pull w rank=2 expect=QUORUM",
    ],
    ids=["closed", "nan", "barrier", "weightless"],
)
def test_a_round_that_cannot_reach_its_quorum_changes_nothing(job, absence):
    script = f"""
        {MODEL}; {PUSH}; {PULL}; {absence}
        push w grad=9 rank=0|1; exchange b grad=9 rank=0|1 expect=QUORUM
        pull w rank=0|1 expect=QUORUM; dump w rank=0|1; dump b rank=0|1; sites rank=0|1
        pull w; close
    """
    run = job.train(script, mode="rounds", quorum=3, round_time="1h")
    for rank in 0, 1:
        assert counted(run, rank=rank) == ["0: 0=1 1=2 2=5", "1:"]
        assert_same(run.history("w", rank=rank)[1], mean_of(range(3), 0))
        assert_same(run.history("b", rank=rank)[1], mean_of(range(3), 0, 7, seed=1))
        text = run.error(rank=rank).text
        assert_mentions(text, "round 1 was abandoned", "2 sites", "quorum=3", "from rank 2")


def reduced(process):
    return [float(report.text) for report in process.reports("reduced")]


@tcp_only
@pytest.mark.parametrize("restarted", [False, True], ids=["late", "restarted"])
def test_a_late_site_meets_the_others_after_the_first_round_that_counts_it(job, restarted):
    """It comes between their two all-reduces, and has uploaded before they go on."""
    start = f"{MODEL}; all_reduce 1000"
    both = f"{PUSH}; {PULL}; all_reduce 100; all_reduce 1; close"
    script = f"""
        {start}; {PUSH}; {PULL}; all_reduce 100; close rank=2; exit 0 rank=2
        say between; await uploaded; all_reduce 1; {both}
    """
    settings = {} if restarted else {"quorum": 3, "trainers": 4, "round_time": "0s"}
    cluster = job.start(script, ranks=range(3), mode="rounds", **settings)
    cluster.trainers[2].wait()
    rank = 2 if restarted else 3
    late = job.trainer(cluster.address, rank, f"{start}; {both}")
    job.status_when(
        cluster.address, lambda status: status["trainers"][rank]["upload"] == "whole", "its upload"
    )
    job.release("uploaded")
    for site in cluster.wait().trainers[:2]:
        assert reduced(site) == [3000, 300, 2, 300, 3]
    assert reduced(late.wait()) == [1000, 300, 3]
    assert counted(late) == [f"1: 0=1 1=2 {rank}={WEIGHTS[rank % 3]}"]
    assert_mentions(late.log, "only this site's own numbers")


@tcp_only
def test_a_late_site_that_counts_alone_waits_for_the_others_to_reach_its_round(job):
    both = f"{PULL}; all_reduce 100; all_reduce 1; close"
    script = f"""
        {MODEL}; {PUSH}; {PULL}; all_reduce 100; say between; await waiting; all_reduce 1
        push w expect=LATE; {both}
    """
    cluster = job.start(script, trainers=2, ranks=[0], mode="rounds", quorum=1, round_time="0s")
    cluster.trainers[0].said("between")
    late = job.trainer(cluster.address, 1, f"{MODEL}; {PUSH}; {both}")
    job.status_when(cluster.address, lambda status: status["trainers"][1]["in_barrier"], "its call")
    job.release("waiting")
    assert reduced(cluster.wait().trainers[0]) == [100, 1, 200, 2]
    assert reduced(late.wait()) == [200, 2]


@tcp_only
def test_a_late_site_does_not_meet_the_others_in_a_call_that_it_has_missed(job):
    """They make one between their pushes and pulls, before the round counts it."""
    turn = f"{PUSH}; say pushed; await pushed; all_reduce 100; {PULL}; all_reduce 1; close"
    settings = {"mode": "rounds", "quorum": 2, "round_time": "1h"}
    cluster = job.start(f"{MODEL}; say ready; {turn}", ranks=[0, 1], **settings)
    cluster.trainers[0].said("ready")
    late = job.trainer(cluster.address, 2, f"{MODEL}; say ready; await passed; {turn}")
    late.said("ready")
    job.release("pushed")
    cluster.trainers[0].report("reduced")
    job.release("passed")
    assert [reduced(site) for site in cluster.wait().trainers] == [[200, 3]] * 2
    assert reduced(late.wait()) == [100, 3]


@tcp_only
def test_a_nan_takes_all_of_a_site_out_of_its_round(job):
    script = f"""
        {MODEL}; push b grad=noise weight=1,2,5
        push w grad=noise weight=1,2,5 poke=,{SIZE - 2}, expect=OK,NONFINITE,OK
        {PULL}; {PUSH}; {PULL}; close
    """
    run = job.train(script, mode="rounds", quorum=2, round_time="1h")
    assert_mentions(run.error().text, "does not count in round 0", "'w'", f"index {SIZE - 2}")
    assert counted(run, rank=1) == ["0: 0=1 2=5", "1: 0=1 1=2 2=5"]
    assert_same(run.history("b", rank=1)[0], mean_of([0, 2], 0, 7, seed=1))
    assert_same(run.history("w", rank=1)[0], mean_of([0, 2], 0))
    assert_same(run.history("w", rank=1)[1], mean_of([0, 1, 2], 1))


@tcp_only
@pytest.mark.no_shm  # whose memory is in files too
def test_a_full_disk_fails_the_push_and_leaves_the_model_as_it_was(job):
    coordinator = job.coordinator(1, 1, mode="rounds")
    limit = ["prlimit", f"--fsize={2 * CHUNK * 4}", "env", "--ignore-signal=XFSZ"]
    server = job.server(coordinator.address, budget="1MiB", staging_dir=job.directory, wrap=limit)
    script = f"{MODEL}; push b; push w expect=STORAGE; {PULL}; close"
    site = job.trainer(coordinator.address, 0, script).wait()
    assert_mentions(site.error().text, f"in {job.directory}: File too large", "staging_dir")
    assert_same(site.values("w"), 0)
    assert_same(site.values("b"), 0)
    assert counted(site) == ["0:"]
    server.wait()


@tcp_only
def test_a_wait_that_could_never_end_is_an_error(job):
    script = f"""
        {MODEL}; exchange w expect=INVALID
        push w grad=noise step=0; pull w expect=INVALID; pull w async=1; wait expect=INVALID
        pull w async=1; barrier; wait expect=INVALID
        push w expect=INVALID; push b weight=2 expect=INVALID; drop b expect=BUSY
        push b grad=noise step=0; {PULL}; close
    """
    run = job.train(script, trainers=1, mode="rounds")
    *endless, twice, weight, drop = [error.text for error in run.reports("error")]
    assert len(endless) == 4
    for text in endless:
        assert_mentions(text, "'w' would never end", "'b' is not pushed")
    assert_mentions(twice, "'w' is already pushed in round 0, and 'b' is not")
    assert_mentions(weight, "one weight")
    assert_mentions(drop, "only in part")
    assert_same(run.values("w"), mean_of([0], 0))


@tcp_only
def test_what_does_not_go_with_rounds_is_refused_by_name(job):
    misfits = ["clip_norm=1", "group=g", "nonfinite=skip", "wire=fp16", "mode=sync", "quorum=1"]
    declarations = "; ".join(f"declare x settings='{text}' expect=INVALID" for text in misfits)
    script = f"""
        connect; {declarations}; declare w; init w; sites expect=NO_VALUES
        stage w expect=INVALID; set w settings=lr=2 expect=INVALID
        declare extra rank=1 {AVERAGE}; barrier; push w rank=0 expect=MISMATCH
        declare extra rank=0 {AVERAGE}; barrier; push w; push extra; pull w
        sites capacity=1 expect=LIMIT; declare more expect=MISMATCH; close
    """
    errors = job.train(script, trainers=2, mode="rounds").reports("error", rank=0)
    names = [text.split("=")[0] for text in misfits]
    names += ["no round", "gw_stage", "gw_set", "without 'extra'", "2 sites", "'more'"]
    for error, name in zip(errors, names, strict=True):
        assert_mentions(error.text, name)

    script = """
        connect; declare w settings=mode=rounds expect=INVALID
        declare w settings=compress=int8 expect=INVALID; sites expect=INVALID; close
    """
    for error in job.train(script, trainers=1).reports("error"):
        assert_mentions(error.text, "mode=rounds")
    for name in "round_time", "window", "staging_dir":
        assert_mentions(job.run("connect", **{name: 99}).wait(2).log, f"{name} is for mode=rounds")
    assert_mentions(job.run("connect", mode="rounds", round_time=1).wait(2).log, "needs quorum")
    missing = job.run("connect expect=JOB", mode="rounds", staging_dir="/nowhere").wait(1)
    assert_mentions(missing.log, "/nowhere", "staging_dir")


@tcp_only
def test_a_round_that_nobody_finishes_ends_with_the_name_of_the_site(job):
    script = f"{MODEL}; push w; await never rank=1; push b; pull w expect=TIMEOUT"
    cluster = job.start(script, trainers=2, mode="rounds", step_timeout=f"{3 * job.dead_after}s")
    assert_mentions(cluster.trainers[0].error().text, "round 0 waits for the whole model of rank 1")


@tcp_only
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_dead_site_holds_up_neither_saves_nor_rounds(job, blow):
    """The coordinator goes on counting it as alive, since dead_after never passes."""
    script = f"""
        {MODEL}; attach kept; say ready; await never rank=2; await struck
        repeat 3; {PUSH}; {PULL}; end
        checkpoint; say saved; await never
    """
    settings = {"quorum": 2, "round_time": "0s", "checkpoint_dir": "saved", "dead_after": "1h"}
    cluster = job.start(script, mode="rounds", **settings)
    for site in cluster.trainers:
        site.said("ready")
    cluster.trainers[2].signal(blow)
    job.release("struck")
    cluster.trainers[0].said("saved")
    assert re.findall(r"saved step (\d+)", cluster.coordinator.log)[:3] == ["1", "2", "3"]


@tcp_only
def test_another_signal_ends_the_wait_to_tell_a_dead_site_of_the_end(job):
    script = f"{MODEL}; say ready; await never"
    cluster = job.start(script, servers=1, trainers=2, mode="rounds", dead_after="1h")
    for site in cluster.trainers:
        site.said("ready")
    cluster.trainers[1].signal(signal.SIGSTOP)
    cluster.coordinator.signal(signal.SIGTERM)
    cluster.coordinator.wait_for("the job failed")
    time.sleep(1.1)  # signals within a second of each other are one request
    cluster.coordinator.signal(signal.SIGTERM)
    assert_mentions(cluster.coordinator.wait(None).log, "stopped by SIGTERM")


@tcp_only
def test_sigterm_saves_the_last_closed_round(job):
    script = f"{MODEL}; {PUSH}; {PULL}; push w; say pushed; await never"
    cluster = job.start(script, trainers=2, mode="rounds", checkpoint_dir="saved")
    for site in cluster.trainers:
        site.said("pushed")
    cluster.servers[0].signal(signal.SIGTERM)
    cluster.coordinator.wait(None)
    again = job.train(f"{MODEL}; dump w; close", trainers=2, mode="rounds", restore="saved")
    assert again.step("w") == 1
    assert_same(again.values("w"), mean_of([0, 1], 0))
