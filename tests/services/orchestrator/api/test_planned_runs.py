"""A submitted run is held to the operator's catalog and its worker's memory, and comes with its proof."""

import json

import pytest
from hone import Error
from support.proofs import assert_verified
from support.service import Service, sft_spec


def test_an_operator_can_force_the_catalog(bin_dir, tmp_path, tiny_model):
    with Service(bin_dir, tmp_path, tiny_model, "--model-policy", "catalog") as service:
        with pytest.raises(Error, match="only its operator") as refused:
            service.client.submit(sft_spec(), overrides={"model.policy": "allow"})
        assert refused.value.code == "PERMISSION_DENIED"
        assert not list(service.client.list())


def test_a_worker_refuses_what_is_too_big_and_a_fetched_run_verifies(hone, bin_dir, tmp_path, tiny_model):
    with Service(bin_dir, tmp_path, tiny_model) as service:
        service.worker()
        config = json.loads((tiny_model / "config.json").read_text())
        (service.root / "vast").mkdir()
        (service.root / "vast" / "config.json").write_text(
            json.dumps(config | {"intermediate_size": 1 << 22, "num_hidden_layers": 1000})
        )
        vast = {"model.name": "vast", "tokenizer.name": "model", "model.lora": {"target_modules": ["q_proj"]}}
        refused = service.client.wait(service.client.submit(sft_spec(), overrides=vast), timeout=60)
        assert "too_big" in refused.error

        run = service.client.wait(service.client.submit(sft_spec()), timeout=60)
        assert service.hone("fetch", run.id, tmp_path / "fetched").returncode == 0
    assert_verified(hone, tmp_path / "fetched")
    assert (tmp_path / "fetched" / "report.html").exists()
