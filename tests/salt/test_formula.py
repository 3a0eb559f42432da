"""The formula's states compile on each release. test_systemd.py applies them."""

import json

import pytest
import yaml

from harness import RELEASES, REPOSITORY, Master, Minion, engine

FORMULA = REPOSITORY / "formula"
ROCKY = {"os_family": "RedHat", "cpuarch": "aarch64"}
DEBIAN = {"os_family": "Debian", "osarch": "amd64"}


@pytest.mark.parametrize(
    ("release", "grains", "package"),
    list(
        zip(
            RELEASES,
            [ROCKY, DEBIAN, ROCKY],
            ["-1.aarch64.rpm", "_amd64.deb", "-1.aarch64.rpm"],
            strict=True,
        )
    ),
)
def test_the_example_pillar_gives_this_machines_package_and_the_settings(
    lab, release, grains, package
):
    pillar = yaml.safe_load((FORMULA / "pillar.example").read_text())
    pillar["syndic-relay"]["config_dir"] = str(lab.folder("salt"))
    config = {"file_client": "local", "file_roots": {"base": [str(FORMULA)]}, "grains": grains}
    master = Master(lab, "unused", release, start=False)
    minion = Minion(master, "site", config, start=False)
    names = "syndic-relay,syndic-relay.extension,syndic-relay.rollback"
    shown = minion.call("state.show_low_sls", names, f"pillar={json.dumps(pillar)}").json()["local"]
    states = {state["__id__"]: state for state in shown}

    given = pillar["syndic-relay"]
    source = states["syndic-relay-download"]["source"]
    assert source.startswith(given["release"]) and source.endswith(given["version"] + package)
    assert states["syndic-relay-settings"]["dataset"] == {"syndic_relay": given["settings"]}
    assert states["syndic-relay-engine"]["dataset"] == engine()
    switches = [states[f"syndic-relay-{name}"]["name"] for name in ("switch", "rollback")]
    assert switches == ["syndic-relay", "salt-syndic"]
