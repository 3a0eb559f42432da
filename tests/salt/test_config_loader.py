"""`syndic-relay config` against Salt's own loader. Nothing here opens a connection."""

import json
import re
import tarfile
from pathlib import Path

import pytest
import yaml
from config_cases import BASE, CHOICES, all_cases

from harness import RELEASES, REPOSITORY, relay_binary, salt_program

pytestmark = pytest.mark.parametrize("release", RELEASES)


def ask_salt(lab, release, question, given=None):
    script = REPOSITORY / "tests/harness/salt_loader.py"
    command = [salt_program(release, "python"), "-I", script, question]
    return lab.processes.run(command, stdin=json.dumps(given).encode()).json()


def write(lab, files):
    folder = lab.folder("case")
    for name, text in files.items():
        if text is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text.replace("{dir}", str(folder)).encode())
    return str(folder)


def salts_value(name, ours, syndic, master):
    """What Salt has for one of our settings, in our notation."""
    match name:
        case "syndic_master":
            return [
                {"name": name, "host": host, "port": port or syndic["master_port"]}
                for name, (host, port) in syndic["addresses"].items()
            ]
        case "syndic_master_port":
            return syndic["master_port"]
        case "syndic_pidfile":
            return syndic["pidfile"]
        case "syndic_log_file":
            return syndic["log_file"]
        case "syndic_mode":
            return syndic.get(name, "sync")
        case "syndic_user" if ours is None:
            # The relay stays the user it is; Salt names that user.
            return None if syndic["user"] == master["user"] else syndic["user"]
        case "syndic_user":
            return syndic["user"]
        case "log_level" | "log_level_logfile":
            return (syndic[name] or syndic["log_level"]).lower()
        case "key_type" | "symmetric_algorithm" if name not in syndic:
            # Only from 3008.7 on.
            return ours
        case "lower.keys.cache_driver":
            # One key with a dot in it, and only from 3008 on.
            return master.get("keys.cache_driver", "localfs_key")
    value = master if name.startswith("lower.") else syndic
    for key in name.removeprefix("lower.").split("."):
        value = value.get(key)
    if not value:
        return value if ours else ours
    if isinstance(ours, list):
        return [value] if isinstance(value, str) else list(value)
    return int(value) if isinstance(ours, int) else value


def differences(lab, folder, env, salt):
    ran = lab.processes.run([relay_binary(), "config", "--json", "-c", folder], env)
    if salt is None or ran.returncode:
        return {} if (salt, ran.returncode) == (None, 1) else {"Salt": bool(salt), "we": ran}
    settings = {name: entry["value"] for name, entry in ran.json()["settings"].items()}
    listed = {name.removeprefix("lower.").split(".")[0] for name in settings}
    assert set(CHOICES) - listed == {"master_port"}, "only that one has no line of its own"
    # The relay asks the upper master for publish_port, and append_domain shows in the id.
    ours_alone = ("syndic_relay.", "publish_port", "append_domain")
    names = [name for name in settings if not name.startswith(ours_alone)]
    pairs = {name: (settings[name], salts_value(name, settings[name], **salt)) for name in names}
    for name in ("root_dir", "lower.root_dir"):
        pairs[name] = (pairs[name][0], pairs[name][1].rstrip("/") or "/")
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def compare(lab, release, cases):
    """`cases` maps names to (folder, environment). Only those named "refused" may be refused."""
    answers = dict(zip(cases, ask_salt(lab, release, "load", list(cases.values())), strict=True))
    refused = [name for name, answer in answers.items() if answer is None]
    assert refused == [name for name in cases if name.startswith("refused")]
    found = {name: differences(lab, *cases[name], answer) for name, answer in answers.items()}
    assert {name: unlike for name, unlike in found.items() if unlike} == {}


def as_shipped_and_edited(lab, master, minion):
    """The files as they come, and with a syndic's settings filled in."""
    edited = {
        "master": re.sub(r"(?m)^# ?syndic_master:.*", "syndic_master: top", master, count=1),
        "minion": minion + "id: site-a\n",
    }
    assert edited["master"] != master
    return {
        "as shipped": (write(lab, {"master": master, "minion": minion}), {}),
        "edited": (write(lab, edited), {}),
    }


def test_settings_agree_with_salt(lab, release):
    cases = {name: (write(lab, files), {}) for name, files in all_cases().items()}

    # The variables count only for the default folder, which is read and never written.
    other = write(lab, {"master": "syndic_master: other", "minion": "id: other"})
    files = {"SALT_MASTER_CONFIG": f"{other}/master", "SALT_MINION_CONFIG": f"{other}/minion"}
    cases["variables with the default folder"] = ("/etc/salt", files)
    cases["variables with another folder"] = (write(lab, BASE), files)
    cases["SALT_CONFIG_DIR with the default folder"] = ("/etc/salt", {"SALT_CONFIG_DIR": other})

    # Salt's wheels lack its commented files, so the like is made from its table of defaults.
    defaults = ask_salt(lab, release, "defaults")
    spelled = {side: yaml.safe_dump(values) for side, values in defaults.items()}
    commented = {side: re.sub(r"(?m)^(?=.)", "#", text) for side, text in spelled.items()}
    cases["every default spelled out"] = (write(lab, spelled), {})
    compare(lab, release, cases | as_shipped_and_edited(lab, **commented))


@pytest.mark.long
def test_salts_own_commented_files_agree(lab, release):
    folder = lab.folder("source")
    download = ["download", "--no-deps", "--no-binary=salt", "-d", folder, f"salt=={release}"]
    home = {"HOME": str(Path.home())}
    fetched = lab.processes.run([salt_program(release, "pip"), *download], home)
    assert fetched.returncode == 0, fetched.stderr
    with tarfile.open(folder / f"salt-{release}.tar.gz") as source:
        files = {
            side: source.extractfile(f"salt-{release}/conf/{side}").read().decode()
            for side in ("master", "minion")
        }
    compare(lab, release, as_shipped_and_edited(lab, **files))
