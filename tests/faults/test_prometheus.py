"""A real Prometheus scrapes the three services, and finds the metrics that docs/metrics.md lists."""

import contextlib
import json
import re
import shutil
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import psutil
import pytest
from faults import recipes
from faults.cluster import local_environment
from support.runs import addresses, wait_until
from support.serving import free_port

PAGE = Path(__file__).resolve().parents[2] / "docs" / "metrics.md"


def get(url, token=None):
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
        return response.read().decode()


def documented():
    """Those that a CPU has."""
    rows = re.findall(r"^\|([^|]*)\|(.*)", PAGE.read_text(), re.MULTILINE)
    names = " ".join(first for first, meaning in rows if "Only on an A100" not in meaning)
    return set(re.findall(r"`((?:hone|process)_[a-z_]+)", names))


@contextlib.contextmanager
def prometheus(folder, roots, token):
    """Yields a function that asks its HTTP API. One job has the token, and one lacks it."""
    targets = {"static_configs": [{"targets": [root.removeprefix("http://") for root in roots]}]}
    jobs = [
        {"job_name": "hone", "authorization": {"credentials": token}, **targets},
        {"job_name": "stranger", **targets},
    ]
    config = folder / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "2s"}, "scrape_configs": jobs}))
    flags = [f"--config.file={config}", "--web.listen-address=127.0.0.1:0"]
    log = folder / "prometheus.log"
    with log.open("w") as output:
        server = psutil.Popen(["prometheus", *flags], cwd=folder, stderr=output, env=local_environment())
    try:
        wait_until(lambda: "ready to receive" in log.read_text(), log)
        [port] = [socket.laddr.port for socket in server.net_connections() if socket.status == "LISTEN"]

        def ask(path, **query):
            return json.loads(get(f"http://127.0.0.1:{port}/api/v1/{path}?{urllib.parse.urlencode(query)}"))[
                "data"
            ]

        yield ask
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def live(start_cluster):
    """A cluster with an RL run and an SFT run that have both taken steps, and its services' HTTP roots."""
    flags = ["--max-concurrent-runs=2", "--allow-code"]
    cluster = start_cluster("trainer", "trainer", "rollout", flags=flags)
    sampled = recipes.spec_of("grpo-stale", max_steps=1_000_000, placement="split")
    sampled["rollout"] = {**sampled["rollout"], "api_port": free_port()}
    cluster.submit(sampled)
    cluster.submit(recipes.spec_of("sft-lora", max_steps=1_000_000))
    cluster.wait_for_steps(20)
    return cluster, [addresses(service.log)[1] for service in [cluster.orchestrator, *cluster.workers]]


def test_prometheus_scrapes_every_service_and_the_docs_list_what_it_finds(live, tmp_path):
    cluster, roots = live
    with prometheus(tmp_path, roots, cluster.token) as ask:

        def values(query, label):
            series = ask("query", query=query)["result"]
            return {one["metric"][label]: float(one["value"][1]) for one in series}

        wait_until(lambda: values("count by (job) (up)", "job") == {"hone": 4, "stranger": 4}, "the scrapes")
        assert values("sum by (job) (up)", "job") == {"hone": 4, "stranger": 0}
        steps = values("hone_run_steps_total", "run")
        families = ask("metadata")
    assert set(steps) == {run.id for run in cluster.runs}
    assert min(steps.values()) >= 20
    assert set(families) == documented()
    for name, descriptions in families.items():
        kind = "counter" if name.endswith("_total") else "gauge"
        assert [(one["type"], bool(one["help"])) for one in descriptions] == [(kind, True)], name


@pytest.mark.skipif(not shutil.which("promtool"), reason="conda-forge's prometheus comes without promtool")
def test_promtool_accepts_every_services_metrics(live):
    cluster, roots = live
    for root in roots:
        text = get(f"{root}/metrics", cluster.token)
        lint = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
        assert lint.returncode == 0, lint.stderr
