"""A real etcd of one member, on loopback."""

import base64
import contextlib
import json
import shutil
import ssl
import subprocess
import urllib.request

from .job import free_port


def encode(data):
    return base64.b64encode(data if isinstance(data, bytes) else data.encode()).decode()


def make_certificates(directory):
    """The client's has no common name, which etcd demands when it checks passwords too."""

    def issue(name, subject, extension, by="-CA etcd-ca.pem -CAkey etcd-ca.key"):
        (directory / "extension").write_text(extension)
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
        for line in (
            f"req {key} -subj {subject} -out request",
            f"x509 -req -in request {by} -days 2 -extfile extension -out {name}.pem",
        ):
            subprocess.run(
                ["openssl", *line.split()], cwd=directory, check=True, capture_output=True
            )

    authority = "basicConstraints=critical,CA:TRUE\nkeyUsage=keyCertSign"
    issue("etcd-ca", "/CN=authority", authority, by="-signkey etcd-ca.key")
    issue("etcd-server", "/CN=etcd", "subjectAltName=IP:127.0.0.1")
    issue("etcd-client", "/O=gradwire", "extendedKeyUsage=clientAuth")


class Etcd:
    """
    Give `etcd=etcd.url` to the process that starts a job. A `secure` one wants TLS, a certificate
    and a password, and `credentials` has those settings. Its shortest lease is 1 s.
    """

    PASSWORD = 'a "pass" wörd'

    def __init__(self, job, secure=False):
        self.job, self.secure = job, secure
        self.url = f"http{'s' * secure}://127.0.0.1:{free_port()}"
        self.peer = f"http://127.0.0.1:{free_port()}"
        self.data = job.directory / "etcd-data"
        self.credentials, self.context, self.has_users = {}, None, False
        if secure:
            make_certificates(job.directory)
            files = {"ca": "etcd-ca.pem", "cert": "etcd-client.pem", "key": "etcd-client.key"}
            self.credentials = {f"etcd_{name}": job.directory / files[name] for name in files}
            authority, certificate, key = self.credentials.values()
            self.context = ssl.create_default_context(cafile=authority)
            self.context.load_cert_chain(certificate, key)
            self.credentials |= {"etcd_user": "trainer", "etcd_password": self.PASSWORD}
        self.start()
        if secure:
            self.add_users()

    def start(self):
        """Also after stop(), with the same data."""
        command = f"""
            etcd --data-dir={self.data} --logger=zap --log-level=error --bcrypt-cost=4
            --heartbeat-interval=50 --election-timeout=500
            --listen-client-urls={self.url} --advertise-client-urls={self.url}
            --listen-peer-urls={self.peer} --initial-advertise-peer-urls={self.peer}
            --initial-cluster=default={self.peer}
        """
        if self.secure:
            command += """
                --cert-file=etcd-server.pem --key-file=etcd-server.key
                --client-cert-auth --trusted-ca-file=etcd-ca.pem
            """
        self.process = self.job.spawn("etcd", command.split())
        self.process.until(self.answers, "an answer")

    def stop(self):
        self.process.popen.kill()
        self.process.popen.wait()

    def remove(self):
        self.stop()
        shutil.rmtree(self.data, ignore_errors=True)

    def post(self, method, request, headers):
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self.context)
        )
        body = json.dumps(request).encode()
        asked = urllib.request.Request(f"{self.url}/v3/{method}", body, headers)
        with opener.open(asked, timeout=self.job.timeout) as reply:
            return json.load(reply)

    def call(self, method, **request):
        root = {"name": "root", "password": "root"}
        token = self.has_users and self.post("auth/authenticate", root, {})["token"]
        return self.post(method, request, {"Authorization": token} if token else {})

    def answers(self):
        with contextlib.suppress(OSError):
            return self.call("kv/range", key=encode("anything"))
        return None

    def add_users(self):
        """The job's user may touch only the default prefix."""
        for name, password in (("root", "root"), ("trainer", self.PASSWORD)):
            self.call("auth/user/add", name=name, password=password)
            self.call("auth/role/add", name=name)
            self.call("auth/user/grant", user=name, role=name)
        keys = {"key": encode("/gradwire/"), "range_end": encode("/gradwire0")}
        self.call("auth/role/grant", name="trainer", perm={"permType": "READWRITE", **keys})
        self.call("auth/enable")
        self.has_users = True

    def contents(self):
        """Every key, with its value as bytes."""
        pairs = self.call("kv/range", key=encode("\0"), range_end=encode("\0")).get("kvs", [])
        return {
            base64.b64decode(pair["key"]).decode(): base64.b64decode(pair.get("value", ""))
            for pair in pairs
        }

    def coordinator(self):
        """The address of whoever is the coordinator of the only job, or None."""
        found = [value for key, value in self.contents().items() if key.endswith("/coordinator")]
        return found[0].decode() if found else None
