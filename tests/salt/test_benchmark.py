"""The benchmark runs to its end and reports each figure. How fast anything is does not count."""

import json
import sys
from xml.etree import ElementTree

from benchmark.__main__ import earlier_parts
from benchmark.usage import Theft
from harness import REPOSITORY, SaltNotUp, relay_binary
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
    if "\nharness.daemon.SaltNotUp" in result.stderr:
        raise SaltNotUp(result.stderr)
    assert result.returncode == 0, result.stderr

    parts = json.loads((out / "performance.json").read_text())["parts"]
    counts = {name: len(rows) for name, rows in parts.items()}
    assert counts == {"stock": 11, "gcm": 3, "ceiling": 6, "ping": 2, "fleet": 10, "faults": 1}
    drawn = set(ElementTree.parse(out / "performance.svg").getroot().itertext())
    for row in (row for rows in parts.values() for row in rows):
        assert row["what"] in result.stdout and row["what"] in drawn
        assert [len(row[side]["runs"]) for side in ("baseline", "measured")] == [1, 1]


def test_stolen_time_is_a_share_of_the_busy_time_since_the_start(tmp_path):
    stat = tmp_path / "stat"
    stat.write_text("cpu  100 0 100 100 100 0 0 900 0 0\ncpu0 1 1 1 1 1 1 1 1 0 0\n")
    theft = Theft(stat)
    assert theft.share() == 0
    stat.write_text("cpu  150 0 120 700 300 0 5 925 0 0\ncpu0 1 1 1 1 1 1 1 1 0 0\n")
    assert theft.share() == 0.25


def test_a_part_that_is_run_alone_keeps_the_others_only_from_that_day_and_machine(tmp_path):
    report = {"date": "2027-01-01", "cpu": "a", "cores": 2, "runs": 5}
    assert earlier_parts(report, tmp_path) == {}
    kept = {"parts": {"stock": []}, "stolen": {"stock": 0}}
    (tmp_path / "performance.json").write_text(json.dumps(report | kept))
    assert earlier_parts(report, tmp_path) == kept
    assert [earlier_parts(report | {key: "other"}, tmp_path) for key in report] == [{}] * 4
