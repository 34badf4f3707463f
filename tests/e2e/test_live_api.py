"""The API of a rollout service, on the weights that a run is training."""

import signal
import socket

import pytest
from support.runs import wait_until
from support.serving import Endpoint, free_port


@pytest.mark.parametrize("placement", ["colocated", "split"])
def test_the_api_follows_the_weights(project, start, placement):
    port = free_port()
    project.endless()
    run = start("hone", "run", project.spec, f"rollout.api_port={port}", f"placement={placement}")
    project.wait_for_steps(1)
    run.services()
    client = Endpoint(f"http://127.0.0.1:{port}/v1").client
    assert "digits" in [model.id for model in client.models.list()]

    def first_token():
        response = client.chat.completions.create(
            model="digits", messages=[{"role": "user", "content": "Hi"}], max_tokens=1, seed=1, logprobs=True
        )
        return int(response.system_fingerprint.removeprefix("step-")), response.choices[0].logprobs.content[0]

    step, before = first_token()
    wait_until(lambda: first_token()[0] > step + 1, "newer weights")
    assert first_token()[1].logprob != before.logprob
    chunks = list(client.completions.create(model="digits", prompt="Hi", max_tokens=30, stream=True))
    assert chunks[-1].choices[0].finish_reason in ("stop", "length")

    run.process.send_signal(signal.SIGINT)
    run.wait()
    assert not run.leftovers()
    rollouts = project.rollouts(f"step_{step + 1}")
    assert rollouts and all(row["prompt"].startswith("<user>Count") for row in rollouts)


def test_a_port_in_use_fails_the_run(hone, project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = hone("run", project.spec, f"rollout.api_port={taken.getsockname()[1]}")
    assert result.returncode == 1
    assert "rollout.api_port: cannot listen" in result.stderr
