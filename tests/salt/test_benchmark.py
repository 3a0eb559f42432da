"""The benchmark runs to its end and reports each figure. How fast anything is does not count."""

import json
import sys
from xml.etree import ElementTree

from benchmark.usage import Theft
from harness import REPOSITORY, relay_binary
from harness.releases import cache_dir


def test_the_benchmark_measures_each_row_and_draws_it(lab):
    out = lab.folder("report")
    env = {
        "PYTHONPATH": f"{REPOSITORY}/benches:{REPOSITORY}/tests",
        "SYNDIC_RELAY_BIN": str(relay_binary()),
        "SYNDIC_RELAY_CACHE": str(cache_dir()),
    }
    command = [sys.executable, "-m", "benchmark", "--smoke", "--out", out]
    result = lab.processes.run(command, env, timeout=800)
    assert result.returncode == 0, result.stderr

    parts = json.loads((out / "performance.json").read_text())["parts"]
    assert {name: len(rows) for name, rows in parts.items()} == {"stock": 11, "ceiling": 5}
    drawn = set(ElementTree.parse(out / "performance.svg").getroot().itertext())
    for row in parts["stock"] + parts["ceiling"]:
        assert row["what"] in result.stdout and row["what"] in drawn
        assert [len(row[side]["runs"]) for side in ("baseline", "measured")] == [1, 1]


def test_stolen_time_is_a_share_of_the_busy_time_since_the_start(tmp_path):
    stat = tmp_path / "stat"
    stat.write_text("cpu  100 0 100 100 100 0 0 900 0 0\ncpu0 1 1 1 1 1 1 1 1 0 0\n")
    theft = Theft(stat)
    assert theft.share() == 0
    stat.write_text("cpu  150 0 120 700 300 0 5 925 0 0\ncpu0 1 1 1 1 1 1 1 1 0 0\n")
    assert theft.share() == 0.25
