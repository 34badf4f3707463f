"""Writes the user's Python beside a spec, and drives it as a run would, through user_code_probe."""

import json
import os
import subprocess
import sys
import textwrap

import psutil


def write_module(folder, source, name="mine"):
    (folder / f"{name}.py").write_text(textwrap.dedent(source))


def python_reward(function, **settings):
    return {"type": "python", "import_path": function if "." in function else f"mine.{function}", **settings}


class Probe:
    def __init__(self, bin_dir, spec, env=None):
        self.process = subprocess.Popen(
            [bin_dir / "user_code_probe", spec],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "HONE_PYTHON": sys.executable, **(env or {})},
        )
        self.fingerprints = json.loads(self.process.stdout.readline())
        self.warnings = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()

    def run(self, jobs):
        """They all start at once."""
        print(json.dumps(list(jobs)), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        self.warnings += answer["warnings"]
        return answer["results"]

    def score(self, *groups):
        return self.run({"score": texts, "row": {}} for texts in groups)

    def reset(self, *episodes, row=None, messages=(), seed=7):
        start = {"row": row or {}, "messages": list(messages), "seed": seed}
        return self.run({"reset": episode, **start} for episode in episodes)

    def step(self, replies):
        """`replies` are by episode. Each is text, or a list of (tool, arguments)."""
        return self.run({"step": episode, "reply": _reply(reply)} for episode, reply in replies.items())

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)


def _reply(reply):
    if isinstance(reply, str):
        return {"role": "assistant", "content": reply}
    calls = [{"type": "function", "function": {"name": name, "arguments": given}} for name, given in reply]
    return {"role": "assistant", "content": "", "tool_calls": calls}
