"""report.html, as a real browser builds it."""

import html
import json
import random
import re
import shutil
import subprocess

import pytest
from e2e.test_training import train
from support.runs import Project, read_lines, write_lines
from support.specs import assert_refused

HOSTILE = '\n</pre><script>document.title="ran"</script><img src=x onerror="document.title=\'ran\'">&amp;'
# It runs in a frame around the report, which may have no script of its own.
PROBE = """<iframe src="report.html" width=1200 height=900 onload="
const page = this.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
document.body.textContent = JSON.stringify({
  title: page.title,
  tags: [...new Set(all('body *').map((each) => each.localName))],
  texts: all('pre, li, td').map((each) => each.textContent),
  charts: Object.fromEntries(all('svg').map((svg) => [svg.ariaLabel,
    [...svg.querySelectorAll('polyline')].map((line) =>
      [line.getBBox().width, getComputedStyle(line).stroke])])),
  requests: this.contentWindow.performance.getEntriesByType('resource').length,
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
})"></iframe>"""
QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)


@pytest.fixture
def browse(tmp_path):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if browser is None:
        pytest.skip("needs Chromium")

    def open_report(folder):
        (folder / "probe.html").write_text(PROBE)
        flags = [
            "--headless",
            "--no-sandbox",
            "--disable-sync",
            "--allow-file-access-from-files",
            *QUIET.split(),
        ]
        command = [
            browser,
            *flags,
            f"--user-data-dir={tmp_path / 'browser'}",
            "--dump-dom",
            (folder / "probe.html").as_uri(),
        ]
        page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
        return json.loads(html.unescape(re.search("<body>(.*)</body>", page, re.DOTALL)[1]))

    return open_report


@pytest.fixture(scope="module")
def finished(hone, tmp_path_factory, tiny_model):
    project = Project(tmp_path_factory.mktemp("reported"), tiny_model)
    train(
        hone,
        project,
        "model.lora.target_modules=[q_proj, '<b>absent']",
        "eval.data.path=" + str(project.folder / "eval.jsonl"),
    )
    return project


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished.run, tmp_path / "copy")


def test_a_run_ends_with_a_report_of_its_curves_and_warnings(finished, browse):
    page = browse(finished.run)
    for title in ["Reward", "Loss", "Entropy", "Mismatch", "Completion length"]:
        ((width, _),) = next(lines for label, lines in page["charts"].items() if label.startswith(title))
        assert width > 100
    assert any("matches '<b>absent'" in text for text in page["texts"])
    assert {"Sampling", "Training", "Evaluating"} <= set(page["texts"])
    assert (page["requests"], page["overflow"]) == (0, 0)


def test_the_best_and_worst_completions_show_as_text(hone, run, browse):
    for step in (1, 3):
        lines = read_lines(file := run / "rollouts" / f"step_{step}.jsonl")
        lines[5].update(reward=9, completion=f"{HOSTILE} best {step}", prompt="é" * 100_000)
        lines[7].update(reward=-9, completion=f"{HOSTILE} worst {step}", answer={"<i>": 1})
        lines[9].update(reward=None)
        write_lines(file, lines)
    assert hone("report", run).stdout == f"{run / 'report.html'}\n"
    page = browse(run)
    shown = [text for text in page["texts"] if "script" in text]
    assert shown == [f"{HOSTILE} {which} {step}" for step in (1, 3) for which in ("best", "worst")]
    assert page["title"] == "digits" and not {"script", "img", "i"} & set(page["tags"])
    assert page["overflow"] == 0 and "\ufffd" not in "".join(page["texts"])


def test_a_run_that_is_ten_thousand_steps_in_gives_a_small_page(hone, run):
    start, *rest = read_lines(run / "training_trace.jsonl")
    step, draw = next(line for line in rest if line["event"] == "step"), random.Random(0)
    steps = [
        step | {"step": i, "reward": draw.random(), "loss": draw.choice([None, 1e300, 1])}
        for i in range(1, 10_001)
    ]
    write_lines(run / "training_trace.jsonl", [start, *steps])
    with (run / "training_trace.jsonl").open("a") as trace:
        trace.write('{"event": "st')
    assert hone("report", run).returncode == 0
    page = (run / "report.html").read_text()
    assert len(page) < 200_000 and "not finished" in page and ">10000<" in page
    assert not re.search(r"\b(nan|inf)\b", "".join(re.findall("<svg.*?</svg>", page)))


def test_several_runs_are_overlaid_with_the_settings_that_differ(hone, finished, run, tmp_path, browse):
    spec = run / "spec.yaml"
    text = spec.read_text().replace("lr: 0.002", "lr: 0.5")
    spec.write_text(text.replace("env_vars: {}", "env_vars: {API_KEY: hunter2}"))
    assert hone("report", finished.run, run, cwd=tmp_path).returncode == 0
    page = browse(tmp_path)
    assert page["texts"][:4] == ["unset", "hidden value 2", "0.002", "0.5"]
    assert "hunter2" not in (tmp_path / "report.html").read_text()
    assert len({colour for _, colour in page["charts"]["Reward by step"]}) == 2
    assert_refused(hone("report", tmp_path), "not a run's folder")
