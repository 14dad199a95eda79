"""`gradwire run` as the tasks of a launcher, whose variables the tests set."""

import os
import shlex
import signal
import time
from pathlib import Path

import pytest
from harness import assert_mentions, eventually
from harness.reference import assert_same, descend

pytestmark = [pytest.mark.tcp_only, pytest.mark.no_shm]

START = "connect; declare w shape=1000; init w"
TRAIN = f"{START}; repeat 5; exchange w grad=vary; end; dump w; close"
ENDLESS = f"{START}; repeat 1000000000; exchange w; say training round=2; end"


def task(job, number, nodes, script, step=0, env=None, **settings):
    """`nodes` has a letter for each task, which names its node."""
    slurm = {"JOB_ID": 7, "STEP_ID": step, "PROCID": number, "STEP_NUM_TASKS": len(nodes)}
    env = {f"SLURM_{name}": value for name, value in slurm.items()} | (env or {})
    env = {"SLURMD_NODENAME": nodes[number], "GW_TOKEN": None} | env
    settings = {"listen": "127.0.0.1:0", "dead_after": job.timeout} | settings
    return job.gradwire("run", command=job.command(script), env=env, **settings)


def launch(job, nodes, script, **settings):
    return [task(job, number, nodes, script, **settings) for number in range(len(nodes))]


def training(job, nodes="aab", script=ENDLESS, **settings):
    tasks = launch(job, nodes, script, **settings)
    for each in tasks:
        each.said("training")
    return tasks


def wait(tasks, status=0):
    return [each.wait(status) for each in tasks]


def files(job):
    return sorted(job.directory.glob(".gradwire-run-*"))


def servers_of(tasks):
    return [each.log.count("started a server") for each in tasks]


def server_pid(each):
    return int(each.wait_for(r"started a server, pid (\d+)")[1])


def variables(each):
    return dict(report.text.split("=") for report in each.reports("variable"))


def test_each_task_runs_a_trainer_and_each_node_a_server(job):
    names = ["RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "WORLD_SIZE", "GW_TRAINERS"]
    shared = ["MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "GW_TOKEN"]
    tasks = wait(launch(job, "aba", "".join(f"getenv {n};" for n in names + shared) + TRAIN))
    assert servers_of(tasks) == [1, 1, 0]
    assert ["".join(variables(t)[n] for n in names) for t in tasks] == [
        "002033",
        "101133",
        "212033",
    ]
    assert all(variables(t)[n] == variables(tasks[0])[n] != "" for t in tasks for n in shared)
    for each in tasks:
        assert_same(each.values("w"), descend(1000, steps=5))
    assert not files(job)


def test_servers_take_the_last_nodes_for_themselves(job):
    tasks = wait(launch(job, "abbaa", TRAIN, server_nodes=1, servers=2))
    assert servers_of(tasks) == [0, 2, 0, 0, 0]
    assert [[r.rank for r in t.reports("connected")] for t in tasks] == [[0], [], [], [1], [2]]
    assert_same(tasks[4].values("w"), descend(1000, steps=5))


@pytest.mark.parametrize(
    ("setting", "value"), [("server_nodes", 2), ("trainers", 2), ("min_trainers", 4)]
)
def test_a_layout_that_cannot_be_is_wrong_usage_in_every_task(job, setting, value):
    assert_mentions(wait(launch(job, "aab", TRAIN, **{setting: value}), 2)[0].log, setting)


def test_with_both_sizes_given_each_task_runs_a_job_of_its_own(job):
    for each in wait(launch(job, "aa", TRAIN, servers=2, trainers=3)):
        assert_mentions(each.log, "a whole job of its own")
        assert len(each.reports("connected", trainers=3)) == 3


def test_a_server_gets_the_cpus_of_every_task_on_its_node(job):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    tasks = [task(job, n, "aa", ENDLESS, wrap=["taskset", "-c", cpus[n]]) for n in range(2)]
    trainers = [each.said("training")[0].pid for each in tasks]
    assert os.sched_getaffinity(server_pid(tasks[0])) == set(cpus)
    assert [os.sched_getaffinity(pid) for pid in trainers] == [{cpu} for cpu in cpus]


def test_two_steps_in_one_directory_never_meet(job):
    steps = [
        [
            task(job, n, "ab", f"{START}; exchange w grad={grad}; dump w; close", grad)
            for n in (1, 0)
        ]
        for grad in (1, 2)
    ]
    for grad, tasks in zip((1, 2), steps, strict=True):
        for each in wait(tasks):
            assert_same(each.values("w"), -grad)


def test_the_log_says_how_to_ask_for_the_status(job):
    first = training(job)[0]
    port, token = first.wait_for(
        r"gradwire status --coordinator \S+:(\d+) --token-file (\S+)"
    ).groups()
    assert len(job.status(f"127.0.0.1:{port}", token_file=token)["trainers"]) == 3
    assert [path.stat().st_mode & 0o777 for path in files(job)] == [0o600, 0o600]


def test_a_token_that_was_given_is_not_written_down(job):
    training(job, env={"GW_TOKEN": job.token})
    (path,) = files(job)
    assert job.token not in path.read_text()


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({"GW_TOKEN": "abc"}, {}, "this task has none"),
        ({}, {"GW_TOKEN": "abc"}, "token"),
        ({"GW_TLS": "true"}, {"GW_TLS": "false"}, "uses TLS"),
    ],
)
def test_a_task_with_other_variables_fails_without_waiting(job, first, second, cause):
    task(job, 0, "ab", TRAIN, env=first)
    refused = task(job, 1, "ab", TRAIN, env=second, join_timeout="1h").wait(1)
    assert_mentions(refused.log, cause, "mpirun -x")


def test_the_status_command_works_as_printed_with_tls_and_a_token_file(job):
    (job.directory / "the user's token").write_text("secret")
    first = training(job, "aa", tls=True, token_file="the user's token")[0]
    port, rest = first.wait_for(r"gradwire status --coordinator \S+:(\d+)(.*)\n").groups()
    job.gradwire("status", "--coordinator", f"127.0.0.1:{port}", *shlex.split(rest)).wait()


def test_relative_paths_hold_for_a_trainer_that_changes_directory(job):
    (job.directory / "elsewhere").mkdir()
    job.train(["env", "-C", "elsewhere", *job.command(TRAIN)], timeline="trace")
    assert not (job.directory / "elsewhere" / "trace").exists()


def test_resuming_from_nothing_says_so(job):
    assert_mentions(job.train(TRAIN, resume=True, checkpoint_dir="saves").log, "from step 0")


def test_a_port_alone_is_not_taken_for_a_host(job):
    assert_mentions(job.run(TRAIN, listen=9000).wait(2).log, "no host", "HOST:9000")


def leave_files(job, step=0):
    before = files(job)
    killed = task(job, 0, "aab", TRAIN, step)
    killed.until(lambda: [p for p in files(job) if p not in before and not p.suffix], "addresses")
    killed.signal(signal.SIGKILL)
    killed.wait(None)
    return sorted(set(files(job)) - set(before))


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_the_files_of_a_killed_job_mislead_nobody(job, tls):
    job.settings["tls"] = tls
    leave_files(job)
    assert_mentions(
        task(job, 1, "aab", TRAIN, join_timeout=1).wait(1).log, "could not reach task 0"
    )
    wait([task(job, number, "aab", TRAIN) for number in (2, 1, 0)])
    assert not files(job)


def test_only_old_files_of_jobs_that_are_gone_are_removed(job):
    training(job, "ab", f"{START}; say training; await the_end", step=1)
    alive, old, recent = files(job), leave_files(job, 2), leave_files(job, 3)
    for path in alive + old:
        os.utime(path, (0, time.time() - 7200))
    wait(launch(job, "aab", TRAIN))
    assert files(job) == sorted(alive + recent)


def test_a_file_that_others_may_write_is_not_believed(job):
    addresses, _ = leave_files(job)
    addresses.chmod(0o620)
    refusal = task(job, 1, "aab", TRAIN, join_timeout=1).wait(1).log
    assert_mentions(refusal, addresses, "only this user", "--rendezvous")


def test_a_task_that_never_starts_is_named(job):
    assert_mentions(task(job, 0, "ab", TRAIN, join_timeout=1).wait(1).log, "rank 1", "join_timeout")
    assert not files(job)


def test_tasks_redial_each_other_and_lose_no_order(job):
    script = f"{START}; raise KILL rank=2 once=died; barrier; close"
    faults = "control_reset=0.3 seed=1"  # in the tasks alone, and so on their own links
    command = ["env", "-u", "GW_FAULTS", *job.command(script)]
    tasks = [
        task(
            job,
            n,
            "aaa",
            command,
            restarts=1,
            dead_after=4 * job.dead_after,
            faults=faults if n else None,
        )
        for n in range(3)
    ]
    assert len(wait(tasks)[2].reports("connected", rank=2)) == 2
    assert "control_reset" in tasks[1].log + tasks[2].log


def test_a_trainers_death_is_the_first_cause_in_every_task(job):
    tasks = wait(launch(job, "aab", f"{START}; raise FPE rank=2; exchange w"), 1)
    for each in tasks[:2]:
        assert_mentions(each.error().text, "rank 2", "SIGFPE")


def test_a_loss_that_the_job_survives_fails_no_task(job):
    wait(launch(job, "aab", f"{START}; raise KILL rank=2; exchange w; close", min_trainers=2))


def test_a_failure_after_closing_fails_every_task(job):
    tasks = wait(launch(job, "aab", f"{TRAIN}; exit 3 rank=1"), 1)
    assert_mentions(tasks[0].log, "rank 1 exited with status 3")


def test_a_dead_trainer_is_restarted_by_its_own_task(job):
    script = f"{START}; raise KILL rank=2 once=died; barrier; close"
    tasks = wait(launch(job, "aab", script, restarts=1))
    assert len(tasks[2].reports("connected", rank=2)) == 2


def test_a_dead_server_restarts_the_job_on_every_node(job):
    script = f"""
        {START}; dump w; exchange w; checkpoint rank=0; barrier; say training; await killed
        exchange w; close
    """
    tasks = training(job, script=script, restarts=1, checkpoint_dir="saves")
    job.kill(server_pid(tasks[2]))
    tasks[0].wait_for("restarting the job from")
    job.release("killed")
    for each in wait(tasks):
        assert [values[0] for values in each.history("w")] == [0, -3]


@pytest.mark.parametrize("victim", [0, 2])
def test_a_killed_task_takes_its_children_and_ends_the_others(job, victim):
    tasks = training(job, dead_after=2 * job.dead_after)
    tasks.pop(victim).signal(signal.SIGKILL)
    wait(tasks, 1)
    eventually(lambda: not job.living(), "every child to go", job.timeout)


@pytest.mark.parametrize("victim", [0, 2])
def test_a_signal_to_any_task_ends_every_child(job, victim):
    tasks = training(job, script=f"ignore TERM; {START}; say training; await the_end")
    tasks[victim].signal(signal.SIGTERM)
    assert_mentions(wait(tasks, 1)[0].log, "stopped by SIGTERM")
    eventually(lambda: not job.living(), "every child to go", job.timeout)
    assert not files(job)


def test_a_task_whose_leader_is_stuck_still_ends_its_children(job):
    tasks = training(job, script=f"ignore TERM; {START}; say training; await the_end")
    trainer = Path("/proc", str(tasks[2].report("connected").pid))
    tasks[0].signal(signal.SIGSTOP)
    tasks[2].signal(signal.SIGTERM)
    tasks[2].wait(1, timeout=job.timeout / 2)
    assert not trainer.exists()


@pytest.mark.parametrize("signalled", [[0], [2], [0, 1, 2]], ids=["leader", "follower", "all"])
def test_a_trainer_of_another_task_has_time_to_save_after_a_signal(job, signalled):
    script = f"""
        ignore TERM rank=2; {START}; exchange w; say training; await the_end rank=0|1
        exchange w expect=JOB; sleep 2; fill w values=7; pull w; dump w; close expect=JOB
    """
    tasks = training(job, script=script, faults="grace_period=1h")
    for number in signalled:
        tasks[number].signal(signal.SIGTERM)
    assert_same(wait(tasks, 1)[2].values("w"), -3)


def test_a_trainer_of_another_task_may_prepare_for_longer_than_join_timeout(job):
    tasks = launch(job, "aab", f"await prepared rank=2; {TRAIN}", join_timeout=2 * job.dead_after)
    tasks[0].wait_for("waiting for rank 2 to join")
    time.sleep(2 * job.dead_after)
    job.release("prepared")
    wait(tasks)
