"""Runs `hone verify`, and edits a run's records as a forger would."""

import hashlib
import json
import re


def verify(hone, run, *flags):
    """Each check's status by its name."""
    result = hone("verify", run, "--json", *flags)
    assert result.returncode in (0, 1), result.stderr
    printed = json.loads(result.stdout)
    statuses = {check["name"]: check["status"] for check in printed["checks"]}
    assert printed["ok"] == (result.returncode == 0) == ("failed" not in statuses.values())
    assert all(name in result.stderr for name, status in statuses.items() if status == "failed")
    return statuses


def failed(hone, run, *flags):
    return {name for name, status in verify(hone, run, *flags).items() if status == "failed"}


def assert_verified(hone, run):
    result = hone("verify", run)
    assert result.returncode == 0, result.stdout + result.stderr
    assert set(re.findall(r"^skipped +(\w+)", result.stdout, re.MULTILINE)) <= {"adapter"}


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def read_record(run, name):
    return json.loads((run / f"{name}.json").read_text())


def reseal(run, edit=lambda manifest: None):
    """Brings the manifest's hashes up to date, so that only the other checks can object."""
    manifest = read_record(run, "manifest")
    edit(manifest)
    manifest["files"] = {path: sha256(run / path) for path in manifest["files"]}
    del manifest["manifest_sha256"]
    manifest["manifest_sha256"] = hashlib.sha256((json.dumps(manifest, indent=2) + "\n").encode()).hexdigest()
    (run / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")
