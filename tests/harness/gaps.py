"""Lists what a Salt release has that the relay neither handles nor names as not honoured."""

import argparse
import json
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from .releases import REPOSITORY, relay_binary, salt_program

HERE = Path(__file__).parent
KNOWN = {
    group: names.split()
    for group, names in tomllib.loads((HERE / "known_settings.toml").read_text()).items()
}

#: The setting whose values each of Salt's lists holds. None is for the parts of those values.
LISTS = {
    "VALID_ENCRYPTION_ALGORITHMS": "encryption_algorithm",
    "VALID_SIGNING_ALGORITHMS": "signing_algorithm",
    "VALID_SYMMETRIC_ALGORITHMS": "symmetric_algorithm",
    "VALID_KEY_TYPES": "key_type",
    "TRANSPORTS": "transport",
    "VALID_HASHES": None,
    "VALID_PADDING_FOR_SIGNING": None,
    "VALID_PADDING_FOR_ENCRYPTION": None,
}


def facts_of(release: str) -> Any:
    command = [salt_program(release, "python"), "-I", HERE / "salt_facts.py"]
    return json.loads(
        subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout
    )


def gaps(facts: Any) -> list[str]:
    return [*_settings(facts["settings"]), *_algorithms(facts["algorithms"]), *_keys(facts["keys"])]


def _settings(names: list[str]) -> Iterator[str]:
    listed = {name.removeprefix("lower.") for name in json.loads(_config("").stdout)["settings"]}
    listed |= {name.split(".")[0] for name in listed}
    globs = [*KNOWN["handled"], *KNOWN["of_the_master"], *KNOWN["unrelated"]]
    for name in names:
        if name not in listed and not any(fnmatchcase(name, glob) for glob in globs):
            said = _config(f"{json.dumps(name)}: another")
            if f"`{name}` does not apply" not in said.stdout:
                yield f"setting {name}"


def _algorithms(lists: dict[str, list[str]]) -> Iterator[str]:
    for name, values in lists.items():
        if name not in LISTS:
            yield from (f"algorithm {value} in {name}" for value in values)
        elif setting := LISTS[name]:
            refusal = _config(f"{setting}: another").stderr
            taken = refusal.partition("it must be one of ")[2].splitlines()[0].split(", ")
            yield from (f"algorithm {value} of {setting}" for value in values if value not in taken)


def _keys(keys: list[str]) -> Iterator[str]:
    schema = json.loads((REPOSITORY / "proto/v1/publication.schema.json").read_text())
    known = {*schema["properties"], *KNOWN["envelope"]}
    return (f"key {key} of a publication" for key in keys if key not in known)


def _config(minion_line: str) -> subprocess.CompletedProcess[str]:
    """What `syndic-relay config` says of a minion file with this line."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "master").write_text(f"root_dir: {folder}\nsyndic_master: 127.0.0.1:1\n")
        Path(folder, "minion").write_text(f"root_dir: {folder}\nid: relay\n{minion_line}\n")
        command = [str(relay_binary()), "config", "--json", "-c", folder]
        return subprocess.run(command, capture_output=True, text=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release")
    release = parser.parse_args().release
    found = gaps(facts_of(release))
    for gap in found:
        print(f"unknown to the relay: {gap}")
    print(f"Salt {release}: {len(found)} settings, algorithms or keys are unknown to the relay")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
