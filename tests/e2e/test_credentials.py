"""The token and TLS, as grpcurl, Python's gRPC and urllib meet them."""

import json
import ssl
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from support.runs import addresses, wait_until

SECRET = "s3cret-of the services"
TOKEN = {"HONE_TOKEN": SECRET}
WRONG = [None, "", SECRET[:-1], SECRET + "x", SECRET.upper()]
CALLS = [
    "hone.v1.RunService/GetRun",
    "hone.v1.RunService/WatchRun",
    "hone.v1.RunService/CancelRun",
    "hone.v1.WorkerService/Register",
    "hone.v1.WorkerService/Heartbeat",
    "hone.v1.WorkerService/Work",
    "grpc.health.v1.Health/Check",
    "grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
]


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """`ours` is signed by `authority`, and `other` by itself."""
    folder = tmp_path_factory.mktemp("pem")

    def make(name, *more):
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
        command = f"openssl req -x509 {key} -out {name}.crt -subj /CN={name}".split()
        subprocess.run([*command, *more], cwd=folder, check=True, capture_output=True)

    loopback = ["-addext", "subjectAltName=IP:127.0.0.1"]
    make("authority", "-addext", "keyUsage=keyCertSign")
    make("ours", "-CA", "authority.crt", "-CAkey", "authority.key", *loopback)
    make("other", *loopback)
    lock = ["openssl", "pkey", "-in", "ours.key", "-aes128", "-passout", "pass:word", "-out", "locked.key"]
    subprocess.run(lock, cwd=folder, check=True)
    for name in ("authority.crt", "ours.crt", "ours.key"):
        text = (folder / name).read_text()
        (folder / f"windows-{name}").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return folder


def tls_flags(pem, cert=None, key=None, ca=None):
    named = {"cert": cert, "key": key, "ca": ca}
    return [f"--tls-{flag}={pem / name}" for flag, name in named.items() if name]


def refusal(address, method, token):
    headers = [] if token is None else [("authorization", f"Bearer {token}".strip())]
    channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
    with channel, pytest.raises(grpc.RpcError) as raised:
        list(channel.stream_stream(f"/{method}")(iter([b""]), timeout=10, metadata=headers))
    return raised.value.code()


def grpcurl(*args):
    command = ["grpcurl", "-max-time", "30", "-H", f"authorization: Bearer {SECRET}", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True)


def http_status(url, token=None, authority=None):
    context = ssl.create_default_context(cafile=authority) if authority else None
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
    try:
        with urllib.request.build_opener(*handlers).open(request, timeout=10) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


def test_every_call_needs_the_token_and_no_file_holds_it(start, project):
    project.endless()
    run = start("hone", "run", project.spec, "placement=split", "log.level=debug", env=TOKEN)
    project.wait_for_steps(2)
    assert len(run.services()) == 3
    for name in run.services():
        address, root = addresses(project.run / "logs" / f"{name}.log")
        codes = {refusal(address, method, token) for method in CALLS for token in WRONG}
        assert codes == {grpc.StatusCode.UNAUTHENTICATED}
        assert "grpc.health.v1.Health" in grpcurl("-plaintext", address, "list").stdout
        assert {http_status(f"{root}/metrics", token) for token in WRONG} == {401}
        assert http_status(f"{root}/metrics", SECRET) == http_status(f"{root}/health") == 200
    project.wait_for_steps(1)
    run.process.terminate()
    assert run.wait() == 0, run.stderr()
    files = [path for path in project.folder.rglob("*") if path.is_file()]
    assert files and [path for path in files if SECRET.encode() in path.read_bytes()] == []


@pytest.mark.parametrize("token", ["", "another"])
def test_a_worker_with_the_wrong_token_is_told_so(start, project, token):
    project.endless()
    orchestrator = start("hone-orchestrator", "--spec", project.spec, env=TOKEN)
    address = addresses(orchestrator.err)[0]
    worker = start("hone-worker", "--orchestrator", address, env={"HONE_TOKEN": token})
    assert worker.wait(seconds=20) == 2
    assert "HONE_TOKEN" in worker.stderr() and address in worker.stderr()


def test_a_users_server_is_not_sent_the_token(hone, project):
    seen = []

    class Spy(grpc.GenericRpcHandler):
        def service(self, call):
            seen.append(str(call.invocation_metadata))

    server = grpc.server(ThreadPoolExecutor(1), [Spy()])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        project.settings["rewards"] = [{"type": "grpc", "address": address}]
        project.save()
        hone("run", project.spec, "max_steps=1", env=TOKEN)
    finally:
        server.stop(0).wait()
    assert seen and SECRET not in "".join(seen)


@pytest.mark.parametrize("saved_by", ["", "windows-"])
def test_a_run_over_tls(start, project, pem, saved_by):
    project.endless()
    flags = tls_flags(pem, *(saved_by + name for name in ("ours.crt", "ours.key", "authority.crt")))
    orchestrator = start("hone-orchestrator", "--spec", project.spec, *flags, env=TOKEN)
    address = addresses(orchestrator.err)[0]
    worker = start("hone-worker", "--orchestrator", address, *flags, env=TOKEN)
    project.wait_for_steps(2)
    authority = pem / "authority.crt"
    for service in (orchestrator, worker):
        its_address, root = addresses(service.err)
        assert root.startswith("https://")
        assert [http_status(f"{root}/metrics", token, authority) for token in (None, SECRET)] == [401, 200]
        assert refusal(its_address, CALLS[0], SECRET) == grpc.StatusCode.UNAVAILABLE
    without_token = ["grpcurl", "-max-time", "30", "-cacert", authority, address, "list"]
    assert "Unauthenticated" in subprocess.run(without_token, capture_output=True, text=True).stderr
    name = json.dumps({"name": "runs/digits"})
    assert grpcurl("-cacert", authority, "-d", name, address, "hone.v1.RunService/CancelRun").returncode == 0
    assert (orchestrator.wait(), worker.wait()) == (0, 0)


@pytest.mark.parametrize("trusted", [None, "other.crt"])
def test_a_worker_that_cannot_trust_the_orchestrator_says_why_it_waits(start, project, pem, trusted):
    project.endless()
    orchestrator = start("hone-orchestrator", "--spec", project.spec, *tls_flags(pem, "ours.crt", "ours.key"))
    worker = start(
        "hone-worker", "--orchestrator", addresses(orchestrator.err)[0], *tls_flags(pem, ca=trusted)
    )
    wait_until(lambda: "--tls-ca" in worker.stderr(), "the warning")
    assert "registered" not in worker.stderr()
    assert "InitializeLog" not in worker.stderr() + orchestrator.stderr()


@pytest.mark.parametrize("flags", [["--tls-ca", ""], ["--tls-cert", "", "--tls-key", ""]])
def test_an_unset_variable_does_not_turn_tls_off(start, flags):
    service = start("hone-orchestrator", "--spec", "absent.yaml", *flags)
    assert service.wait() == 2
    assert flags[0] in service.stderr()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["ours.crt"], "need each other"),
        (["absent.crt", "ours.key"], "--tls-cert: "),
        (["ours.key", "ours.crt"], "is not a PEM certificate"),
        (["ours.crt", "other.key"], "--tls-key: "),
        (["ours.crt", "locked.key"], "unencrypted"),
        ([None, None, "ours.key"], "--tls-ca: "),
        (["other.crt", "other.key", "authority.crt"], "did not sign"),
    ],
)
def test_bad_certificates_are_refused_by_name(start, pem, files, message):
    service = start("hone-orchestrator", "--spec", "absent.yaml", *tls_flags(pem, *files))
    assert service.wait() == 2
    assert message in service.stderr()


@pytest.mark.parametrize(
    ("token", "message"), [(SECRET, "absent.yaml"), (" \n", "set HONE_TOKEN"), ("two\nlines", "one line")]
)
def test_a_token_allows_an_open_address(start, token, message):
    """The missing spec stops it before it listens."""
    flags = ["--spec", "absent.yaml", "--listen", "0.0.0.0:0"]
    service = start("hone-orchestrator", *flags, env={"HONE_TOKEN": token})
    assert service.wait() == 2
    assert message in service.stderr()
