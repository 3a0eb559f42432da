"""The README's first command."""

import os
import re
import subprocess
from pathlib import Path

from harness import REPOSITORY, relay_binary
from harness.releases import cache_dir


def test_the_demo_shows_the_return_at_both_tiers_and_cleans_up(lab):
    env = {
        "SYNDIC_RELAY_BIN": str(relay_binary()),
        "SYNDIC_RELAY_CACHE": str(cache_dir()),
        "SYNDIC_RELAY_KEEP": "",
        "HOME": os.environ["HOME"],
    }
    demo = lab.processes.spawn([REPOSITORY / "scripts/demo", "--keep"], env, stdout=subprocess.PIPE)
    shown = ""
    while "Ctrl-C" not in shown:
        line = demo.stdout.readline().decode()
        assert line, shown
        shown += line

    assert "disk full" in shown
    assert "echo $?\n1\n" in shown
    assert re.search(r"^retcode +3 +3$", shown, re.MULTILINE)
    assert re.search(r"^success +false +false$", shown, re.MULTILINE)
    assert re.search(r'^metadata +({"ticket": "OPS-17"}) +\1$', shown, re.MULTILINE)
    assert "Every key arrived unchanged" in shown

    assert "`-- fra1: up, 1 minion" in shown
    dead = shown.partition("-G role:web test.ping")[2]
    assert re.search(r"(?s)web0:\s+True\s+web1:\s+Minion did not return.*echo \$\?\n1\n", dead)

    exports = "; ".join(re.findall(r"^  (export .*)$", shown, re.MULTILINE))
    suggestions = re.findall(r"^  ((?:salt|salt-run|syndic-relay) .*-c .*)$", shown, re.MULTILINE)
    assert len(suggestions) == 7
    for suggestion in suggestions:
        command = suggestion.replace("salt -c", "salt -t 90 -c")
        # `tap` would run until it is interrupted, so only its flags are checked.
        command += " --help" if " tap " in command else ""
        result = lab.processes.run(["sh", "-c", f"{exports}; {command}"])
        assert result.returncode == 0, (suggestion, result)

    demo.terminate()
    assert demo.wait() == 0
    assert not Path(re.search(r"/tmp/lab-\w+", shown)[0]).exists()
