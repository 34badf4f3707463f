"""docs/metrics.md lists the metrics that the source declares, and they follow Prometheus's rules."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def test_the_page_and_the_source_name_the_same_metrics():
    files = [*ROOT.glob("services/**/*.cc"), *ROOT.glob("common/service/*.cc")]
    source = "".join(file.read_text() for file in files)
    declared = re.findall(r'(Counter|Gauge|set)\(\s*"((?:hone|process)_\w+)"', source)
    assert [name for kind, name in declared if name.endswith("_total") != (kind == "Counter")] == []
    listed = set(re.findall(r"`((?:hone|process)_\w+)`", (ROOT / "docs" / "metrics.md").read_text()))
    assert {re.sub(r"(?<=^hone_run_eval_)\w+", "", name) for name in listed} == {name for _, name in declared}
