"""A site's own token: what it is good for, and how it is issued and withdrawn."""

import hmac
import re
import shutil
import struct
from pathlib import Path

import pytest
from harness import assert_mentions
from harness import frames as f
from harness.reference import CHUNK, assert_same, descend

pytestmark = [pytest.mark.tcp_only, pytest.mark.no_shm]

FIXTURE = Path(__file__).parents[1] / "fixtures" / "site-list-v1"
SIZE = 4 * CHUNK
STEP = f"connect; declare w shape={SIZE}; init w; exchange w grad=vary; dump w"
WAIT = f"{STEP}; say training; await the_test"


def issue(job, rank):
    return job.gradwire("token", "issue", str(rank), site_list="sites").wait().stdout.strip()


def derived(job, name):
    secret = hmac.digest(job.token.encode(), f"gradwire token of {name}".encode(), "sha256")
    return f"{name}-{secret.hex()}"


def site_of(token):
    _, rank, serial, _ = token.split("-")
    return int(rank), int(serial, 16)


def start(job, trainers=2, **settings):
    return job.coordinator(1, trainers, role="server", site_list="sites", **settings)


def refusal(job, server, token, rank=None, **settings):
    trainer = job.trainer(server.address, rank, "connect expect=REFUSED", token=token, **settings)
    return trainer.error(status="REFUSED").text


def greet(job, server, token, purpose):
    connection = f.dial(server.address, job.timeout)
    f.prove(connection, token, f.hello(purpose, site=site_of(token)))
    kind, body = f.receive(connection)
    assert kind == f.WELCOME
    return connection, body


@pytest.mark.parametrize("tls", [False, True])
def test_sites_train_with_their_own_tokens_which_give_them_their_ranks(job, tls):
    job.settings |= {"tls": tls, "transport": "auto", "shm": True}
    first = issue(job, 0)
    server = start(job, streams=2)
    assert server.address
    tokens = [first, issue(job, 1)]
    sites = [
        job.trainer(server.address, None, f"{STEP}; close", token=token, env={"RANK": 7})
        for token in tokens
    ]
    for rank, site in enumerate(sites):
        assert_same(site.wait().values("w", rank=rank), descend(SIZE, 1, range(2)))
        assert "using tcp" in site.log
    server.wait()
    listed = (job.directory / "sites").read_text()
    for token in tokens:
        name, secret = token.rsplit("-", 1)
        assert token == derived(job, name)
        assert name in listed and secret not in listed + server.log


@pytest.mark.parametrize("tls", [False, True])
def test_a_sites_token_is_no_other_ranks_no_servers_and_no_operators(job, tls):
    job.settings |= {"tls": tls}
    token = issue(job, 1)
    server = start(job)
    only = "is good only for the trainer of rank 1"
    assert only in refusal(job, server, token, rank=0)
    assert "token is" in refusal(job, server, token.replace("site-1-", "site-0-"))
    site = {"env": {"GW_TOKEN": token}}
    assert only in job.server(server.address, **site).wait(2).log
    for words in ["status"], ["checkpoint", "save", "out"]:
        assert only in job.gradwire(*words, coordinator=server.address, **site).wait(1).log
    assert "made from the job's" in (
        job.gradwire("token", "issue", "0", site_list="sites", **site).wait(2).log
    )


def test_the_coordinator_and_the_engines_hold_a_site_to_its_rank_and_its_present_token(job):
    old, token = issue(job, 0), issue(job, 0)
    server = start(job, transport="auto", shm=True)
    holder = job.trainer(server.address, 1, f"{WAIT}; close")
    control, _ = greet(job, server, token, f.CONTROL)
    as_server = bytearray(f.join(0))
    struct.pack_into("<I", as_server, f.HEADER.size + 32, 1)
    control.sendall(as_server)
    assert b"servers and operators need the job's token" in f.receive_until(control, f.END)

    control, _ = greet(job, server, token, f.CONTROL)
    control.sendall(f.join(0))
    (job_id,) = struct.unpack_from("<Q", f.receive_until(control, f.ADMIT))
    server.wait_for("everyone has joined")

    def opens(token, rank):
        lane, welcome = greet(job, server, token, f.LANE)
        assert not any(welcome[-27:]), "it was offered shm"
        lane.sendall(f.frame(f.OPEN, struct.pack("<4Q2I", job_id, 1, 99, 0, rank, 1)))
        return lane.recv(2) == struct.pack("<H", f.OPENED)

    assert [opens(old, 0), opens(token, 1), opens(token, 0)] == [False, False, True]
    assert holder.running


def test_a_withdrawn_site_is_evicted_and_only_a_new_token_brings_it_back(job):
    tokens = [issue(job, 0), issue(job, 1)]
    server = start(job, min_trainers=1)
    stays = job.trainer(server.address, None, f"{WAIT}; exchange w; close", token=tokens[0])
    script = f"{WAIT}; exchange w expect=EVICTED"
    goes = job.trainer(server.address, None, script, token=tokens[1])
    goes.said("training")
    job.gradwire("token", "withdraw", "1", site_list="sites").wait()
    server.wait_for(r"rank 1 .* had its token site-1-\w+ withdrawn; it is evicted")
    assert "has been withdrawn" in refusal(job, server, tokens[1])
    job.trainer(server.address, None, "connect; close", token=issue(job, 1)).wait()
    job.release("the_test")
    assert_mentions(goes.error(status="EVICTED").text, "site-1-", "withdrawn")
    stays.wait()
    server.wait()


def test_a_list_of_format_1_is_read_and_outlasts_damage_to_its_file(job):
    shutil.copy(FIXTURE, job.directory / "sites")
    server = start(job, trainers=3, min_trainers=2)
    for name in "site-1-8f3a2c1d", "site-2-00000007", "site-0-00000001":
        assert "has been withdrawn" in refusal(job, server, derived(job, name))
    with (job.directory / "sites").open("a") as file:
        file.write("withdraw 0\n")
    server.wait_for("line 7 should be .* the list stays as it was")
    sites = [
        job.trainer(server.address, rank, "connect; close", token=token)
        for rank, token in enumerate(
            [derived(job, "site-0-0000beef"), derived(job, "site-1-5e5e5e5e"), job.token]
        )
    ]
    for process in *sites, server:
        process.wait()
    assert "line 7 should be" in start(job).wait(2).log


def test_a_site_cannot_choose_where_checkpoints_go_or_leave_tcp(job):
    token = issue(job, 0)
    server = start(job, trainers=1, checkpoint_dir="saved", linger=True)
    script = f"{STEP}; checkpoint elsewhere expect=INVALID; checkpoint; close"
    site = job.trainer(server.address, None, script, token=token).wait()
    assert "checkpoint_root" in site.error().text
    assert not (job.directory / "elsewhere").exists()
    site = job.trainer(server.address, None, "connect expect=any", token=token, transport="shm")
    assert "a site's token is for tcp only" in site.error().text


@pytest.mark.parametrize("root", [None, "allowed"])
@pytest.mark.parametrize("own_token", [False, True], ids=["jobs_token", "own_token"])
def test_under_rounds_nobody_chooses_where_the_hub_writes(job, own_token, root):
    """A site that has the job's token can also call as an operator."""
    token = issue(job, 0)
    (job.directory / "allowed").mkdir()
    hub = start(job, trainers=1, mode="rounds", checkpoint_dir="saved", checkpoint_root=root)
    escapes = ["elsewhere", "saved/../elsewhere", "saved/below", "allowed/../elsewhere"]
    escapes += [] if root else ["allowed/site"]
    script = [STEP, *(f"checkpoint {path} expect=INVALID" for path in escapes)]
    script += ["checkpoint; checkpoint saved", "checkpoint allowed/site" if root else ""]
    script += ["say saved; await the_test; close"]
    site = job.trainer(hub.address, 0, "\n".join(script), token=token if own_token else job.token)
    site.said("saved")
    for path in escapes:
        asked = job.gradwire("checkpoint", "save", path, coordinator=hub.address).wait(1)
        assert_mentions(asked.log, "checkpoint_root")
    job.gradwire("checkpoint", "save", coordinator=hub.address).wait()
    job.release("the_test")
    assert not site.wait().reports("unexpected")
    hub.wait()
    used = {str(path.parent.relative_to(job.directory)) for path in job.directory.rglob("step-*")}
    assert used == ({"saved", "allowed/site"} if root else {"saved"})
    assert not (job.directory / "elsewhere").exists()


def test_a_job_takes_sites_only_with_a_list_and_a_token(job):
    token = issue(job, 0)
    assert "start its coordinator with site_list" in refusal(job, job.coordinator(), token)
    tokenless = {"env": {"GW_TOKEN": None}}
    assert "a job that has a token" in refusal(job, job.coordinator(**tokenless), token)
    assert "site_list needs the token" in start(job, **tokenless).wait(2).log
    for words, status, complaint in [
        (["withdraw", "5"], 1, "rank 5 has no token"),
        (["issue", "first"], 2, "rank"),
        (["issue"], 2, "and a rank"),
    ]:
        assert re.search(
            complaint, job.gradwire("token", *words, site_list="sites").wait(status).log
        )
