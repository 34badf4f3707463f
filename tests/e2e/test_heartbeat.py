"""`heartbeat.url`, against a monitor on loopback."""

import http.server
import socket
import threading


def test_the_monitor_hears_of_the_steps_and_gets_no_token(hone, project):
    heard = []

    class Monitor(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append((self.path, self.headers["Authorization"], len(project.trace("step"))))
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Monitor) as monitor:
        threading.Thread(target=monitor.serve_forever).start()
        url = f"http://127.0.0.1:{monitor.server_port}/ping?run=1"
        secrets = {"HONE_TOKEN": "ours", "HF_TOKEN": "theirs", "no_proxy": "127.0.0.1"}
        result = hone("run", project.spec, f"heartbeat.url={url}", "max_steps=10", env=secrets)
        monitor.shutdown()
    assert result.returncode == 0, result.stderr
    assert {(path, token) for path, token, _ in heard} == {("/ping?run=1", None)}
    assert 2 <= len(heard) <= 10
    assert heard[-1][2] == 10


def test_a_monitor_that_never_answers_holds_up_no_step(start, project):
    project.endless()
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/"
        run = start("hone", "run", project.spec, f"heartbeat.url={url}", env={"no_proxy": "127.0.0.1"})
        deaf.settimeout(60)
        with deaf.accept()[0] as first_ping:
            steps = len(project.trace("step"))
            while first_ping.recv(4096):  # until the orchestrator gives up on it
                pass
        assert len(project.trace("step")) > steps + 1
        project.wait_for_steps(20)
    run.process.terminate()
    assert run.wait() == 0
    assert run.stderr().count("heartbeat.url cannot be pinged") == 1
