"""push_bw, pull_bw, push_lat and pull_lat, at sizes too small to mean anything."""

import json
import re
import signal

import numpy as np
import pytest
from harness import assert_mentions, frames
from harness.job import free_port
from safetensors.numpy import save_file

BW_COLUMNS = " #bytes     #iterations    BW peak[{0}]    BW average[{0}]   MsgRate[Mpps]"
LAT_COLUMNS = (
    " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    "
    "t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec] "
)


def serve(job, words, **settings):
    server = job.gradwire("perf", *words.split(), port=0, listen="127.0.0.1", **settings)
    server.wait_for("listening on")
    return server


def visit(job, server, words, **settings):
    port = server.address.rpartition(":")[2]
    return job.gradwire("perf", *words.split(), "-p", port, "127.0.0.1", **settings)


def pair(job, words, status=0, **settings):
    server = serve(job, words, **settings)
    client = visit(job, server, words, **settings).wait(status)
    return server.wait(status), client


def rows(process):
    lines = [line.split() for line in process.stdout.splitlines()]
    return [[float(word) for word in line] for line in lines if line and line[0].isdigit()]


def saved(job, name="perftest_out.json"):
    return json.loads((job.directory / name).read_text())


@pytest.mark.also_rdma
@pytest.mark.also_shm
@pytest.mark.parametrize("test", ["push_bw", "pull_bw"])
def test_both_sides_print_the_rate_and_the_transport(job, test):
    server = serve(job, f"{test} -s 128K --report_gbits --verify")
    client = visit(job, server, f"{test} -s 128K -n20 -t4 -FR -c RC --out_json").wait()
    assert BW_COLUMNS.format("MiB/sec") in client.stdout.splitlines()
    assert BW_COLUMNS.format("Gb/sec") in server.wait().stdout.splitlines()
    info, result = saved(job)["test_info"], saved(job)["results"]
    assert (info["Transport_type"], info["Chunk_size"]) == (job.transport, 2**17)
    assert info["Verified"] and info["TX_depth"] == 4
    assert (result["MsgSize"], result["n_iterations"]) == (2**17, 20)
    assert result["BW_peak"] >= result["BW_average"]
    assert result["BW_average"] == pytest.approx(result["MsgRate"] * 1e6 / 8, rel=1e-4)
    [[_, _, _, gbps, _]] = rows(server)
    assert gbps == pytest.approx(result["BW_average"] * 2**20 * 8e-9, abs=0.006)


@pytest.mark.tcp_only
@pytest.mark.parametrize("test", ["push_lat", "pull_lat"])
def test_latency_over_all_sizes(job, test):
    server, client = pair(job, f"{test} -a -n 5 --verify")
    assert LAT_COLUMNS in client.stdout.splitlines()
    assert rows(server) == rows(client)
    assert [row[0] for row in rows(client)] == [2**n for n in range(1, 24)]
    for _, count, least, most, typical, mean, _, p99, p999 in rows(client):
        assert count == 5 and 0 < least <= min(typical, mean) <= p99 <= p999 <= most


@pytest.mark.tcp_only
def test_many_clients_find_their_ranks_and_share_a_duration(job):
    server = serve(job, "push_bw --clients 3 --out_json --verify", dead_after=3 * job.dead_after)
    clients = [visit(job, server, "push_bw -D 0.2 -t 4 -b") for _ in range(3)]
    for process in (*clients, server):
        assert rows(process.wait()) == rows(clients[0])
        assert "the rank is taken" not in process.log
    result = saved(job)["results"]
    assert saved(job)["test_info"]["Clients"] == 3
    assert 2 * 3 * result["n_iterations"] / (result["MsgRate"] * 1e6) >= 0.199
    assert result["BW_average"] <= 3.001 * result["BW_slowest_client"]


@pytest.mark.tcp_only
@pytest.mark.parametrize("test", ["push_bw", "pull_bw"])
def test_wrong_data_fails_on_both_sides(job, test):
    """The server starts with other values than the client offers."""
    save_file({"message0": np.full(16384, 9, np.float32)}, job.directory / "other.safetensors")
    server = serve(job, f"{test} --restore other.safetensors --restore-partial")
    client = visit(job, server, f"{test} -n 5 -t 2 --verify")
    for process in (client, server):
        assert_mentions(process.wait(1).log, "wrong in 16384 of 16384 elements of 'message0'")


@pytest.mark.tcp_only
@pytest.mark.parametrize(
    ("there", "here", "cause"),
    [
        ("push_bw", "push_bw -n 5 -t 1 --min-gbps 1e6", "below the 1e+06 Gb/s"),
        ("push_bw --min-gbps 1e6", "push_bw -n 5 -t 1", "below the 1e+06 Gb/s"),
        ("push_bw", "push_bw -n 5 -t 1 -y 1000", "below the 1000 Mpps"),
        ("push_bw", "pull_lat", "the same test"),
        ("push_bw", "push_bw -q 2", "-q 2"),
        ("push_bw", "push_bw -d nothing0 --transport rdma", "transport=rdma"),
    ],
)
def test_a_failure_is_reported_on_both_sides(job, there, here, cause):
    server = serve(job, there)
    for process in (visit(job, server, here), server):
        assert_mentions(process.wait(1).log, cause)


@pytest.mark.tcp_only
def test_the_host_may_be_given_as_a_flag(job):
    line = f"perf push_bw --host 127.0.0.1 -p {free_port()} --join-timeout 200ms"
    assert_mentions(job.gradwire(*line.split()).wait(1).log, "127.0.0.1", "refused")


@pytest.mark.tcp_only
def test_a_rate_that_is_reached_passes(job):
    _, client = pair(
        job, "pull_bw -n 5 -t 2 -q 2 --min-gbps 1e-6 --output bandwidth", transport="tcp"
    )
    assert float(client.stdout) > 0


@pytest.mark.tcp_only
@pytest.mark.parametrize("victim", [0, 1])
def test_the_death_of_one_side_ends_the_other(job, victim):
    server = serve(job, "push_bw", dead_after=job.dead_after)
    sides = [server, visit(job, server, "push_bw -D 1000 -t 2")]
    job.status_when(server.address, lambda status: status["tensors"], "the traffic to start")
    sides.pop(victim).signal(signal.SIGKILL)
    assert_mentions(sides[0].wait(1).log, ["coordinator", "rank 0"][victim])


@pytest.mark.tcp_only
def test_without_a_token_both_sides_say_how_to_reach_another_host(job):
    server = job.gradwire("perf", "push_bw", port=0, env={"GW_TOKEN": None})
    server.wait_for("Only this host can connect.*GW_TOKEN.*--insecure")
    assert server.address.startswith("127.0.0.1:")
    alone = job.gradwire("perf", "push_bw", "127.0.0.1", port=free_port(), join_timeout="200ms")
    assert_mentions(alone.wait(1).log, "GW_TOKEN", "--insecure")


@pytest.mark.tcp_only
def test_a_client_says_that_it_waits_and_for_the_port_that_was_named(job):
    """The key is missing, so that nothing is dialled."""
    client = job.gradwire("perf", "push_bw", "127.0.0.1:18600", tls=True, env={"GW_TOKEN": None})
    assert_mentions(client.wait(None).log, "Waiting up to 60s", "at 127.0.0.1:18600,")


@pytest.mark.tcp_only
def test_flags_of_the_server_alone_count_or_are_said_not_to(job):
    server = serve(job, "push_bw -b -n 7 -t 2")
    client = visit(job, server, "push_bw -n 5 -t 2 --out_json").wait()
    assert saved(job)["test_info"]["Bidirectional"]
    assert "server's -n has no effect" in client.log and "server's -t" not in client.log


@pytest.mark.tcp_only
@pytest.mark.parametrize("flag", ["--tclass", "-T"])
def test_perftests_class_and_timeout_become_the_jobs_settings(job, flag):
    """test_rdma.py sees these settings on the wire."""
    words = f"push_bw -n 5 -t 1 {flag} 106 -u 14"
    pair(job, words)
    server = serve(job, words)
    with frames.greet(server.address, job.token, frames.CONTROL, job.timeout) as member:
        member.sendall(frames.join(0))
        admission = frames.receive_until(member, frames.ADMIT).decode(errors="replace")
    assert re.search(r"rdma_traffic_class=106\b", admission), admission
    assert f"rdma_timeout={4096 << 14}ns" in admission, admission


def fake_cuda(job, **more):
    return {"LD_LIBRARY_PATH": job.setup.build / "fake" / "cuda", **more}


@pytest.mark.tcp_only
@pytest.mark.parametrize("test", ["push_bw", "pull_bw"])
def test_gpu_buffers_are_verified_and_their_path_is_named(job, test):
    server, _ = pair(job, f"{test} -n 9 -t 3 --use_cuda=1 --verify", env=fake_cuda(job))
    assert_mentions(server.stdout, "cuda:1, staged")


@pytest.mark.tcp_only
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--use_cuda=2", "no CUDA device 2"),
        ("--use_cuda=0 --use_cuda_dmabuf", "device_path=direct"),
    ],
)
def test_a_gpu_that_cannot_do_what_was_asked_fails_both_sides(job, flags, cause):
    for process in pair(job, f"push_bw -n 5 -t 1 {flags}", 1, env=fake_cuda(job)):
        assert_mentions(process.log, cause)


@pytest.mark.tcp_only
@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("push_bw -x 3", "--rdma-subnets"),
        ("push_bw -T 4 --tclass 8", "only one"),
        ("push_bw -c UD", "can only be RC"),
        ("push_bw --use_rocm=0", "ROCm"),
        ("push_bw --use_cuda_dmabuf", "--use_cuda="),
        ("push_bw -s 3", "even"),
        ("push_bw -n 9 -D 1", "not both"),
        ("pull_lat --min-gbps 1", "push_bw and pull_bw"),
        ("pull_bw --trainers 2", "--clients"),
        ("pull_bw 127.0.0.1 more", "'more'"),
        ("pull_bw -s", "needs a value"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused_with_the_reason(job, words, named):
    assert_mentions(job.gradwire("perf", *words.split()).wait(2).log, named)
