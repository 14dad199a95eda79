"""TLS, keyed by the token or by certificates that the tests make."""

import re
import signal
import socket
import ssl
import subprocess
import uuid

import pytest
from harness import assert_mentions
from harness import frames as f
from harness.doctor import examine, only
from harness.hosts import Host
from harness.job import variables
from harness.reference import CHUNK, assert_same, descend, mean, pattern

pytestmark = pytest.mark.no_shm

SIZE = 5 * CHUNK + 77
TRAIN = f"""
    connect; declare w shape={SIZE}; declare b shape=13; init w; init b
    repeat 3; exchange w grad=vary async=1; exchange b grad=vary; wait; end
    dump w; dump b; close
"""
BY_TOKEN, PLAIN, NO_TOKEN = {"tls": True}, {}, {"token": None}


def assert_trained(process, ranks=range(3)):
    assert_same(process.values("w"), descend(SIZE, 3, ranks))
    assert_same(process.values("b"), descend(13, 3, ranks))


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """The settings of each kind of member."""
    directory = tmp_path_factory.mktemp("certificates")

    def openssl(line):
        subprocess.run(["openssl", *line.split()], cwd=directory, check=True, capture_output=True)

    def issue(name, signer, days=2, extension="basicConstraints=CA:FALSE", trusts="ca"):
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
        (directory / "extension").write_text(extension)
        openssl(f"req {key} -subj /CN={name} -out request")
        by = f"-CA {signer}.pem -CAkey {signer}.key" if signer else f"-signkey {name}.key"
        openssl(f"x509 -req -in request {by} -days {days} -extfile extension -out {name}.pem")
        files = {"tls_cert": f"{name}.pem", "tls_key": f"{name}.key", "tls_ca": f"{trusts}.pem"}
        return {setting: directory / file for setting, file in files.items()}

    authority = "basicConstraints=CA:TRUE"
    for name, signer in (("ca", None), ("other", None), ("team", "ca")):
        issue(name, signer, extension=authority)
    made = {
        "good": issue("good", "ca"),
        "expired": issue("expired", "ca", days=-1),
        "foreign": issue("foreign", "other"),
        "for clients": issue("client", "ca", extension="extendedKeyUsage=clientAuth"),
        "for servers": issue("server", "ca", extension="extendedKeyUsage=serverAuth"),
        "of the team": issue("member", "team", trusts="team"),
    }
    made["trusting another"] = made["good"] | {"tls_ca": directory / "other.pem"}
    openssl("pkey -in good.key -aes128 -passout pass:secret -out locked.key")
    made |= {"token": BY_TOKEN, "plain": PLAIN, "turned off": {"tls": False}}
    return made | {"wrong token": BY_TOKEN | {"token": "guess"}, "a guess": {"token": "guess"}}


@pytest.mark.also_tsan
@pytest.mark.tcp_only
@pytest.mark.parametrize("kind", ["token", "good"])
def test_the_launcher_passes_tls_on_to_every_stream(job, certificates, kind):
    run = job.train(TRAIN, streams=3, engines=2, env=variables(NO_TOKEN), **certificates[kind])
    assert_trained(run)
    assert len(re.findall(r"listening on \S+ with TLS", run.log)) == 3


@pytest.mark.tcp_only
def test_doctor_fails_keys_that_a_job_could_not_use(job, certificates):
    for kind in ("good", "of the team", "token"):
        assert only(examine(job, **certificates[kind])["settings"], "ok")
    for settings, cause in [
        (certificates["foreign"], "issuer"),
        (certificates["for servers"], "purpose"),
        (certificates["expired"], "expired"),
        ({"tls_cert": "missing", "tls_ca": "missing"}, "tls_cert missing"),
        ({"tls": True, "env": variables(NO_TOKEN)}, "no key"),
    ]:
        assert_mentions(only(examine(job, status=1, **settings)["settings"], "failed"), cause)


@pytest.mark.also_tsan
@pytest.mark.tcp_only
def test_broken_connections_are_redialled_and_count_once(job):
    script = f"connect; declare w shape={SIZE}; init w; repeat 20; exchange w grad=vary; end"
    faults = "lane_reset=0.01 control_reset=0.05"
    run = job.train(f"{script}; dump w; close", tls=True, streams=2, faults=faults)
    assert_same(run.values("w"), descend(SIZE, 20))
    assert "lane_reset" in run.log


@pytest.mark.tcp_only
def test_a_lane_goes_on_across_changes_of_key(job):
    """A key lasts for 64 MiB at most."""
    size = 2**22
    script = f"connect; declare w shape={size}; init w; repeat 9; exchange w; end; dump w; close"
    run = job.train(script, servers=1, trainers=1, tls=True, chunk_size="4MiB", log_level="debug")
    assert_same(run.values("w"), -9)
    assert "redialling server" not in run.log


@pytest.mark.tcp_only
def test_certificates_alone_are_enough_beyond_loopback(job, certificates):
    job.settings |= certificates["of the team"] | NO_TOKEN
    head = Host(job, "head")
    worker = Host(job, "worker", beside=head)
    head.link(worker, "cable", "198.18.1.1/24", "198.18.1.2/24")
    job.coordinator(1, 1, listen=None, role="server", wrap=head.wrap).wait_for("listening on")
    assert job.status("198.18.1.1", wrap=worker.wrap)["state"] == "joining"
    assert_trained(job.trainer("198.18.1.1", 0, TRAIN, wrap=worker.wrap).wait(), [0])


MISMATCHES = [
    # The listener, the caller, and what each of them says.
    ("token", "turned off", "the job uses TLS", "has tls=false"),
    ("token", "a guess", "token is wrong", "token is wrong"),
    ("good", "plain", "TLS with certificates", "give it tls_cert"),
    ("plain", "token", "the caller uses TLS", "the listener does not"),
    ("token", "wrong token", "token is wrong", "token is wrong"),
    ("token", "good", "by the token, and the caller does not", "has no certificate"),
    ("good", "token", "the caller keys TLS by the token", "by certificates"),
    ("good", "expired", "certificate has expired", "tls_cert: it has expired"),
    ("good", "foreign", "caller's certificate is not accepted", "tls_ca did not sign it"),
    ("good", "for servers", "purpose", "another purpose"),
    ("good", "trusting another", "tls_ca did not sign it", "listener's certificate is not"),
    ("of the team", "good", "caller's certificate is not accepted", "tls_ca did not sign it"),
]


@pytest.mark.tcp_only
@pytest.mark.parametrize("case", MISMATCHES, ids=lambda case: f"{case[0]}-{case[1]}")
def test_both_sides_of_a_mismatch_say_why_and_the_job_lives(job, certificates, case):
    ours, theirs = certificates[case[0]], certificates[case[1]]
    server = job.coordinator(1, 1, role="server", **ours)
    stranger = job.trainer(server.address, 0, "connect expect=REFUSED", **theirs).wait()
    server.wait_for(f"refused a caller from 127.0.0.1: .*{case[2]}")
    assert_mentions(stranger.error().text, server.address, case[3])
    job.trainer(server.address, 0, "connect; close", **ours).wait()
    server.wait()


@pytest.mark.tcp_only
def test_a_certificate_does_not_stand_in_for_a_token_that_the_job_has(job, certificates):
    job.settings |= certificates["good"]
    status = job.gradwire("status", coordinator=job.coordinator().address, env={"GW_TOKEN": None})
    assert_mentions(status.wait(1).log, "token")
    assert status.stdout == ""


@pytest.mark.tcp_only
def test_files_that_cannot_be_used_are_named_at_once(job, certificates):
    good = certificates["good"]
    flaws = [
        ({"tls_key": "absent.key"}, "tls_key absent.key: No such file"),
        ({"tls_key": good["tls_key"].with_name("locked.key")}, "no passphrase"),
        ({"tls_key": certificates["foreign"]["tls_key"]}, "name the key of tls_cert"),
        ({"tls_cert": good["tls_key"]}, "cannot use tls_cert"),
        ({"tls_ca": "absent.pem"}, "tls_ca absent.pem: No such file"),
        ({"tls_ca": None}, "both tls_cert and tls_ca"),
        ({"tls": False}, "tls=false cannot go with tls_cert"),
    ]
    address = job.coordinator(**good).address
    for change, words in flaws:
        assert_mentions(job.coordinator(**good | change).wait(2).log, words)
        trainer = job.trainer(address, 0, "connect expect=REFUSED|INVALID", **good | change)
        assert_mentions(trainer.wait().error().text, words)
    for kind, words in (("expired", "has expired"), ("for clients", "not for servers")):
        assert_mentions(job.coordinator(**certificates[kind]).wait(2).log, words)
    assert_mentions(job.coordinator(tls=True, env={"GW_TOKEN": None}).wait(2).log, "needs a key")


def python_tls(side, settings=None, newest=ssl.TLSVersion.TLSv1_3):
    context = ssl.SSLContext(side)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.maximum_version = newest
    if settings:
        context.load_cert_chain(settings["tls_cert"], settings["tls_key"])
    return context


@pytest.mark.tcp_only
def test_an_older_tls_or_no_certificate_gets_no_answer(job, certificates):
    good = certificates["good"]
    address = job.coordinator(**good).address

    def greet(context):
        with context.wrap_socket(f.dial(address, job.timeout)) as connection:
            connection.sendall(f.hello())
            return f.receive(connection)[0]

    assert greet(python_tls(ssl.PROTOCOL_TLS_CLIENT, good)) == f.CHALLENGE
    with pytest.raises(ssl.SSLError, match="PROTOCOL_VERSION"):
        greet(python_tls(ssl.PROTOCOL_TLS_CLIENT, good, ssl.TLSVersion.TLSv1_2))
    with pytest.raises((ssl.SSLError, ConnectionError)):
        greet(python_tls(ssl.PROTOCOL_TLS_CLIENT))


@pytest.mark.tcp_only
def test_a_relay_that_has_a_certificate_cannot_borrow_a_members_proof(job, certificates):
    good = certificates["good"]
    address = job.coordinator(**good).address
    with socket.create_server(("127.0.0.1", 0)) as relay:
        relay.settimeout(job.timeout)
        job.trainer(f"127.0.0.1:{relay.getsockname()[1]}", 0, "connect expect=any", **good)
        front = relay.accept()[0]
    front.settimeout(job.timeout)
    with (
        python_tls(ssl.PROTOCOL_TLS_SERVER, good).wrap_socket(front, server_side=True) as trainer,
        python_tls(ssl.PROTOCOL_TLS_CLIENT, good).wrap_socket(f.dial(address, job.timeout)) as back,
    ):
        for source, sink in ((trainer, back), (back, trainer), (trainer, back)):
            sink.sendall(f.frame(*f.receive(source)))
        kind, body = f.receive(back)
    assert kind == f.END
    assert b"token" in body


def capture_job(job, script, listen="127.0.0.1", **settings):
    """Every packet on the ports of a job, which has a network to itself."""
    # Not as root, or tcpdump would change to a user that the namespace lacks.
    alone = ["unshare", "--net", "--map-user=1", "--map-group=1", "--keep-caps"]
    record = "ip link set lo up && exec tcpdump -i lo -nU -B 65536 -w - portrange 18600-18601"
    tcpdump = job.spawn("tcpdump", ["sh", "-c", record], wrap=alone, separate_stdout=True)
    tcpdump.wait_for("listening on")
    wrap = ["nsenter", f"--target={tcpdump.pid}", "--user", "--preserve-credentials", "--net"]
    address, end = "127.0.0.1:18600", uuid.uuid4().hex
    job.coordinator(2, 1, f"{listen}:18600", role="server", streams=2, wrap=wrap, **settings)
    job.server(address, listen=f"{listen}:18601", wrap=wrap)
    trainer = job.trainer(address, 0, script, wrap=wrap)
    trainer.said("trained")
    assert job.status(address, wrap=wrap)["tensors"]
    job.release("asked")
    trainer.wait()
    job.spawn("mark", ["bash", "-c", f"echo {end} >/dev/udp/127.0.0.1/18600"], wrap=wrap).wait()
    tcpdump.until(lambda: end.encode() in tcpdump.stdout_path.read_bytes(), "the last packet")
    tcpdump.signal(signal.SIGINT)
    assert "\n0 packets dropped by kernel" in tcpdump.wait().log
    return tcpdump.stdout_path.read_bytes()


@pytest.mark.tcp_only
@pytest.mark.parametrize("kind", ["plain", "token", "good"])
def test_a_capture_shows_payloads_and_names_only_without_tls(job, certificates, kind):
    job.settings |= certificates[kind]
    name = f"layer-{uuid.uuid4().hex}"
    packets = capture_job(
        job,
        f"""
        connect; declare w name={name} shape={SIZE}; init w values=noise; exchange w grad=noise
        attach state-{name}; say trained; await asked; close
        """,
    )
    first, gradient = pattern("noise", SIZE), mean(SIZE, 0, [0], name="noise")
    assert len(packets) > 3 * first.nbytes
    secrets = [name.encode(), f"state-{name}".encode()]
    for array in (first, gradient, first - gradient):
        secrets += [array[at + 8 : at + 12].tobytes() for at in range(0, SIZE, CHUNK)]
    seen = sum(secret in packets for secret in secrets)
    # A packet may end in the middle of one.
    assert seen > len(secrets) - 3 and name.encode() in packets if kind == "plain" else not seen
    assert job.token.encode() not in packets


@pytest.mark.tcp_only
@pytest.mark.parametrize(
    ("listen", "tls", "clear"),
    [("0.0.0.0", None, False), ("0.0.0.0", False, True), ("127.0.0.1", None, True)],
    ids=["beyond_loopback", "turned_off", "on_loopback"],
)
def test_rounds_are_encrypted_beyond_loopback_though_nobody_asks(job, listen, tls, clear):
    """Only the hub is told anything. Its second server, the site and `status` follow it."""
    name = f"layer-{uuid.uuid4().hex}"
    script = f"""
        connect; declare w name={name} shape={SIZE} settings=rule=average; init w
        exchange w grad=noise; say trained; await asked; close
    """
    packets = capture_job(job, script, listen, mode="rounds", tls=tls)
    model = mean(SIZE, 0, [0], name="noise")
    seen = sum(model[at + 8 : at + 12].tobytes() in packets for at in range(0, SIZE, CHUNK))
    assert len(packets) > 2 * model.nbytes
    assert seen > 3 if clear else not seen
    assert (name.encode() in packets) == clear


@pytest.mark.rdma_only
@pytest.mark.parametrize(
    ("server", "trainer", "used"),
    [("auto", "auto", "tcp"), ("rdma", "rdma", "rdma"), ("rdma", "auto", None)],
)
def test_with_tls_rdma_is_used_only_if_it_is_named(job, server, trainer, used):
    job.settings |= BY_TOKEN
    host = job.coordinator(1, 1, role="server", transport=server)
    script = TRAIN if used else "connect expect=TRANSPORT"
    guest = job.trainer(host.address, 0, script, transport=trainer).wait()
    if not used:
        assert_mentions(guest.error().text, "transport=rdma")
        return
    assert_trained(guest, [0])
    for process in (host, guest):
        assert_mentions(process.log, f"using {used}")
        assert ("rdma is not encrypted" in process.log) == (used == "tcp")
