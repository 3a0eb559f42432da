"""The three ways to install the relay. Each fills a scratch folder and returns the binary."""

import fcntl
import os
import re
import shutil
import subprocess
import tarfile
import uuid
from pathlib import Path

from harness import REPOSITORY, relay_binary

UNIT = REPOSITORY / "packaging/syndic-relay.service"


def run(*command, cwd=REPOSITORY, **env):
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | {"PATH": path} | env,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def unit_setting(name):
    return re.search(rf"(?m)^{name}=(.*)", UNIT.read_text())[1]


def dpkg(root, *args):
    """Runs dpkg, and the package's scripts, on `root` in place of the system."""
    forced = "--force-not-root --force-depends --force-script-chrootless"
    return run("dpkg", f"--root={root}", f"--log={root}/dpkg.log", *forced.split(), *args)


def install_deb(folder):
    run("packaging/build-deb", "--binary", relay_binary(), "--out", folder)
    for part in ("info", "updates"):
        (folder / "var/lib/dpkg" / part).mkdir(parents=True)
    (folder / "var/lib/dpkg/status").touch()
    dpkg(folder, "--install", *folder.glob("syndic-relay_*.deb"))
    return folder / "usr/bin/syndic-relay"


def cargo_install_package(folder):
    options = "--locked --offline --no-verify --allow-dirty"
    run("cargo", "package", *options.split(), "--target-dir", folder)
    (crate,) = folder.glob("package/*.crate")
    with tarfile.open(crate) as archive:
        archive.extractall(folder)
    return _cargo_install(folder, "--offline", "--path", folder / crate.stem)


def cargo_install_git(folder):
    """Installs from a new repository of the tracked files, whatever state the checkout is in."""
    origin = folder / f"origin-{uuid.uuid4().hex}"
    for name in run("git", "ls-files", "-z").split("\0"):
        if (REPOSITORY / name).is_file():
            (origin / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, origin / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in ("init -q", "add --force .", "commit -q --no-verify --no-gpg-sign -m snapshot"):
        run("git", *identity, *step.split(), cwd=origin)
    try:
        return _cargo_install(folder, "--git", origin.as_uri())
    finally:
        cargo_home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
        for cached in cargo_home.glob(f"git/*/{origin.name}-*"):
            shutil.rmtree(cached)


def _cargo_install(folder, *source):
    """Builds beside a copy of the checkout's compiled dependencies, which spares compiling them.

    The checkout's own build folder will not do: cargo would replace the binary that other tests
    are running, or take it for this one.
    """
    built = Path(os.environ.get("CARGO_TARGET_DIR") or REPOSITORY / "target") / "debug"
    target = folder / "target"
    if built.exists():
        with (built / ".cargo-lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            for part in (".fingerprint", "build", "deps"):
                shutil.copytree(built / part, target / "debug" / part, ignore=_ours, symlinks=True)
    try:
        options = ["--locked", "--debug", "--root", folder, "--target-dir", target]
        output = run("cargo", "install", *options, *source, cwd=folder, CARGO_INCREMENTAL="0")
    finally:
        shutil.rmtree(target, ignore_errors=True)
    assert "Compiling syndic-relay" in output
    return folder / "bin/syndic-relay"


def _ours(_folder, names):
    return [name for name in names if re.match(r"(lib)?syndic.relay|cli-", name)]
