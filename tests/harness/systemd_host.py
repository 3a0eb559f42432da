"""A container with a real systemd, two real masters, salt-syndic and the minion `web1`.

It has no network but its own loopback. Making its image needs root.
"""

import json
import os
import shlex
import subprocess
from pathlib import Path
from typing import Any

from .lab import Lab
from .releases import REPOSITORY, V3006, salt_program
from .waiting import wait_until

IMAGE = "syndic-relay-stand-in:systemd"
TOP = "/srv/top/etc/salt"


class SystemdHost:
    """The folder `shared` is /mnt/shared in it."""

    def __init__(self, lab: Lab) -> None:
        self.name = f"relay-systemd-{os.getpid()}"
        self.shared = lab.folder("shared")
        if subprocess.run(["docker", "image", "inspect", IMAGE], capture_output=True).returncode:
            subprocess.run([REPOSITORY / "docker/stand-in", "systemd", IMAGE], check=True)
        self.venv = salt_program(V3006, "python").parent.parent
        mounts: dict[str, Path] = {
            "salt": self.venv,
            "formula": REPOSITORY / "formula",
            "scripts": REPOSITORY / "tests/systemd_host",
            "shared": self.shared,
        }
        flags = ["--detach", f"--name={self.name}", "--network=none", "--env=container=docker"]
        flags += ["--tmpfs=/run:exec", "--cgroupns=private", "--security-opt=apparmor=unconfined"]
        # systemd mounts the unit's sandbox, and the formula looks at salt-syndic's sockets.
        flags += ["--cap-add=SYS_ADMIN", "--cap-add=SYS_PTRACE"]
        flags += [f"--volume={path}:/mnt/{name}:ro" for name, path in mounts.items()]
        lab.on_close(lambda: subprocess.run(["docker", "rm", "-f", self.name], capture_output=True))
        subprocess.run(
            ["docker", "run", *flags, IMAGE, "/mnt/scripts/boot"], check=True, capture_output=True
        )
        self.wait("systemctl is-system-running | grep -E 'running|degraded'")
        self.run(f"/mnt/scripts/install-salt {self.venv}")
        self.prove()

    def attempt(self, script: str) -> subprocess.CompletedProcess[str]:
        command = ["docker", "exec", self.name, "bash", "-c", script]
        return subprocess.run(command, capture_output=True, text=True, timeout=400)

    def run(self, script: str) -> str:
        done = self.attempt(script)
        if done.returncode:
            journal = self.attempt("journalctl -n 40 --no-pager").stdout
            raise RuntimeError(f"{script} failed:\n{done.stdout}{done.stderr}\n{journal}")
        return done.stdout.strip()

    def wait(self, script: str) -> None:
        wait_until(lambda: self.attempt(script).returncode == 0, script, interval=0.5)

    def unit(self, name: str, key: str) -> str:
        return self.run(f"systemctl show --value -p {key} {name}")

    def in_charge(self) -> list[str]:
        """Which of the two daemons run, and which start at boot."""
        daemons = ("salt-syndic", "syndic-relay")
        active = [name for name in daemons if self.unit(name, "ActiveState") == "active"]
        return active + [name for name in daemons if self.unit(name, "UnitFileState") == "enabled"]

    def salt(self, *args: object, timeout: int = 5) -> Any:
        """The whole return of `web1` to a command at the top, as its event has it; or None."""
        script = SALT_CLIENT, TOP, timeout, json.dumps(args)
        words = [self.venv / "bin/python", "-c", *script]
        printed = self.attempt(shlex.join(map(str, words))).stdout
        return json.loads(printed) if printed.strip() else None

    def prove(self) -> Any:
        return wait_until(
            lambda: self.salt("test.ping", timeout=2), "web1 to answer the top", interval=0.5
        )


SALT_CLIENT = """
import json, sys, salt.client
folder, timeout, (fun, *args) = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
client = salt.client.LocalClient(folder + "/master")
jid = client.run_job("web1", fun, args, listen=True)["jid"]
event = client.event.get_event(wait=timeout, tag=f"salt/job/{jid}/ret/web1")
print(json.dumps(event) if event else "")
"""
