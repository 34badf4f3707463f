"""What a failing reward costs, and what becomes of the pool's processes."""

import signal

import pytest
from support.runs import is_alive, wait_until
from support.specs import write_spec
from support.user_code import Probe, python_reward, write_module

SOURCE = """
    import asyncio, ctypes, os, pathlib, subprocess, sys, time

    def value(text):
        if text == "raise": raise ValueError("poison \\x1b[2J")
        if text == "sleep": time.sleep(1000)
        if text == "spin": sum(range(10**15))  # no signal handler runs in this
        if text == "exit": sys.exit(4)
        if text == "die": os._exit(5)
        if text == "crash": ctypes.string_at(0)
        return {"none": None, "text": "1"}[text] if text in ("none", "text") else float(text)

    def batch(completions):
        return [value(text) for text in completions if text != "short"]

    def compute_score(solution_str):
        return value(solution_str)

    async def waiting(completions):
        await asyncio.sleep(1000 if "wait" in completions else 0.05)
        return batch(completions)

    def relative(completions):
        return [one - min(batch(completions)) for one in batch(completions)]

    def constant(completions):
        return [1.0]

    def meet(completions):
        here = pathlib.Path(__file__).with_name("arrived")
        here.mkdir(exist_ok=True)
        (here / completions[0]).touch()
        while len(list(here.iterdir())) < 4:
            time.sleep(0.05)
        return [os.getpid()]

    async def meet_async(completions, barrier=asyncio.Barrier(20)):
        await barrier.wait()
        return [os.getpid()]

    def spawn(completions):
        subprocess.Popen(["sleep", "1000"])
        return [1]
"""


@pytest.fixture
def start(bin_dir, tmp_path):
    def run(function, timeout=60, env=None, others=(), **settings):
        write_module(tmp_path, SOURCE)
        rewards = [python_reward(function, timeout_seconds=timeout), *others]
        return Probe(bin_dir, write_spec(tmp_path, rewards=rewards, **settings), env)

    return run


@pytest.mark.parametrize(
    ("function", "poison", "shown"),
    [
        ("batch", "raise", "ValueError: poison \\x1b[2J"),
        ("batch", "exit", "SystemExit: 4"),
        ("batch", "die", "exited with status 5"),
        ("batch", "crash", "in value"),
        ("batch", "short", "list of length"),
        ("batch", "none", "None or NaN"),
        ("batch", "nan", "None or NaN"),
        ("batch", "inf", "not a finite number"),
        ("batch", "text", "not a finite number"),
        ("compute_score", "raise", "in compute_score"),
        ("waiting", "exit", "SystemExit: 4"),
        ("waiting", "die", "exited with status 5"),
    ],
)
def test_a_poisonous_completion_costs_only_itself(start, function, poison, shown):
    with start(function) as probe:
        groups = [["1", poison, "2"], ["3", "4"], [poison, "5"]]
        assert probe.score(*groups) == [[1, None, 2], [3, 4], [None, 5]]
        assert probe.score(["6"]) == [[6]]
    [warning] = probe.warnings
    assert shown in warning and "rewards[0]" in warning


@pytest.mark.parametrize(
    ("function", "poison", "place"),
    [
        ("compute_score", "sleep", "in value"),
        ("batch", "spin", "in value"),
        ("waiting", "wait", "in waiting"),
    ],
)
def test_a_hang_costs_only_itself(start, function, poison, place):
    with start(function, timeout=1) as probe:
        assert probe.score(["1", poison, "2"], ["3"]) == [[1, None, 2], [3]]
    [warning] = probe.warnings
    assert "timed out after 1 s" in warning and place in warning


def test_the_survivors_are_scored_together(start):
    with start("relative") as probe:
        assert probe.score(["5", "raise", "7"]) == [[0, None, 2]]


def test_none_leaves_the_other_rewards_but_a_failure_does_not(start):
    with start("batch", others=[{"type": "regex", "pattern": "."}]) as probe:
        assert probe.score(["none", "raise", "2"]) == [[1, None, 3]]


@pytest.mark.parametrize(
    ("function", "text", "shown"),
    [("batch", "raise", "Traceback"), ("batch", "none", "None or NaN"), ("constant", "1", "length 1 for 2")],
)
def test_a_reward_that_always_fails_ends_the_run(start, function, text, shown):
    with start(function) as probe:
        assert probe.score(*[[text, text]] * 7) == [[None, None]] * 7
        [result] = probe.score([text, text])
    assert "fails every time" in result["error"] and shown in result["error"]


def test_a_reward_that_has_worked_is_given_longer(start):
    with start("batch") as probe:
        assert probe.score(["1"], *[["raise"]] * 63) == [[1], *[[None]] * 63]
        assert "error" in probe.score(["raise"])[0]


def test_the_pool_grows_for_calls_that_wait_up_to_its_limit(start):
    with start("meet", python={"max_workers": 4}) as probe:
        assert len({pid for [pid] in probe.score(*[[name] for name in "abcdefgh"])}) == 4
        assert len(probe.descendants()) == 4


def test_async_calls_share_a_process(start):
    with start("meet_async") as probe:
        [pid] = {pid for [pid] in probe.score(*[["a"]] * 20)}
        assert [pid] == [process.pid for process in probe.descendants()]


@pytest.mark.parametrize("killed", [False, True])
def test_nothing_outlives_the_parent(start, tmp_path, killed):
    temporary = tmp_path / ("long" * 30)
    temporary.mkdir()
    with start("spawn", env={"TMPDIR": str(temporary)}) as probe:
        assert probe.score(["a"]) == [[1]]
        processes = probe.descendants()
        assert len(processes) == 2
        assert [folder.stat().st_mode & 0o777 for folder in temporary.iterdir()] == [0o700]
        if killed:
            probe.process.send_signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, processes)), "the workers' end")
    if killed:  # the next pool clears up
        with start("spawn", env={"TMPDIR": str(temporary)}):
            pass
    assert list(temporary.iterdir()) == []


def test_a_fingerprint_follows_the_users_own_imports(bin_dir, tmp_path):
    def fingerprint(helper, unused):
        write_module(tmp_path, "import helper\ndef f(completions): ...")
        write_module(tmp_path, helper, "helper")
        write_module(tmp_path, unused, "unused")
        with Probe(bin_dir, write_spec(tmp_path, rewards=[python_reward("f")])) as probe:
            return probe.fingerprints["rewards[0].import_path"]

    assert fingerprint("a = 1", "b = 1") == fingerprint("a = 1", "b = 2") != fingerprint("a = 22", "b = 2")


def test_a_spec_with_no_code_starts_no_process(bin_dir, tmp_path):
    with Probe(bin_dir, write_spec(tmp_path, rewards=[{"type": "json"}])) as probe:
        assert probe.score(["{}", "{"]) == [[1, 0]]
        assert (probe.descendants(), probe.fingerprints) == ([], {})
