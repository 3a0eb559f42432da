"""The files of a release: their linters, old and foreign machines, and the same bytes twice."""

import functools
import shutil
import tarfile
from pathlib import Path

import pytest
from installing import run
from releasing import TARGET, one, release

from harness import REPOSITORY, UPPER, Master, Minion, Relay
from harness.certificates import Authority
from harness.sharing import shared

pytestmark = [pytest.mark.long, pytest.mark.root, pytest.mark.timeout(3600)]

TLS = {"transport": "tcp", "worker_pools_enabled": False}


@functools.cache
def c_libraries():
    """It installs the tools of these tests too."""
    return Path(run("packaging/setup", "tests").split()[-1])


@shared
def built(lab):
    """Keeps these tests on one worker, so that the release is built once."""
    c_libraries()
    release()
    return lab


def unpacked(lab, arch):
    folder = lab.folder(arch)
    with tarfile.open(one(f"*-{arch}.tar.gz")) as archive:
        archive.extractall(folder)
    return next(folder.glob("*/usr/bin/syndic-relay"))


def test_a_release_has_each_file_and_its_sum(built):
    patterns = ["*_amd64.deb", "*_arm64.deb", "*.whl"]
    patterns += [f"*{arch}.{kind}" for arch in ("x86_64", "aarch64") for kind in ("rpm", "tar.gz")]
    checked = run("sha256sum", "--check", "SHA256SUMS", cwd=release()).splitlines()
    assert sorted(checked) == sorted(f"{one(pattern).name}: OK" for pattern in patterns)


@pytest.mark.parametrize("arch", ["amd64", "arm64"])
def test_lintian_finds_no_error(built, arch):
    run("lintian", "--fail-on", "error", one(f"*_{arch}.deb"))
    assert run("dpkg-deb", "--field", one(f"*_{arch}.deb"), "Depends") == "libc6 (>= 2.28)\n"


@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_rpmlint_finds_no_error(built, arch):
    assert " 0 errors" in run("rpmlint", "--rpmlintrc", "packaging/rpmlintrc", one(f"*.{arch}.rpm"))


@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_with_glibc_2_28_it_finds_its_master_by_name_trusts_the_system_and_carries_a_job(
    built, arch
):
    lab, system = built, c_libraries() / f"{arch}-conda-linux-gnu/sysroot"
    authority = Authority(lab)
    address = lab.network.address()
    ssl = authority.ssl("upper", address) | {"cert_reqs": "CERT_NONE"}
    upper = Master(lab, "upper", config=UPPER | TLS | {"interface": address, "ssl": ssl})
    lower = Master(lab, "lower")
    Minion(lower, "behind")
    relay = Relay(lower, upper, master={"syndic_master": "upper"}, start=False)
    relay.files["minion"]["ssl"] = {"cert_reqs": "CERT_REQUIRED"}

    # In a mount namespace of its own, the name and the authority are where a system has them.
    hosts, certificates = lab.folder("etc") / "hosts", lab.folder("certs")
    hosts.write_text(f"{address} upper\n")
    shutil.copy(ssl["ca_certs"], certificates / "ca-certificates.crt")
    loader = [next(system.glob("lib64/ld-2.28.so")), "--library-path", f"{system}/lib64"]
    loader = ["qemu-aarch64-static", *loader] if arch == "aarch64" else loader
    mounts = f"mount --bind {hosts} /etc/hosts && mount --bind {certificates} /etc/ssl/certs"
    command = " ".join(map(str, [*loader, unpacked(lab, arch)]))
    relay.binary = lab.folder("start") / "relay"
    relay.binary.write_text(
        f"""#!/bin/sh\nexec unshare --mount sh -c '{mounts} && exec {command} "$@"' - "$@"\n"""
    )
    relay.binary.chmod(0o755)
    relay.start()
    lab.prove()

    assert upper.publish("behind", "cmd.run", "exit 3").wait("behind")["retcode"] == 3
    mapped = Path(f"/proc/{relay.pid}/maps").read_text()
    assert f"{system}/lib64/libc-2.28.so" in mapped and "libcrypto" not in mapped


def test_the_rpm_is_installed_upgraded_and_removed(built):
    root = built.folder("root")
    (root / "bin").mkdir()
    shutil.copy(shutil.which("busybox"), root / "bin")
    for program in ("sh", "grep", "ln", "mkdir", "rm"):
        (root / "bin" / program).symlink_to("busybox")

    def rpm(*args):
        return run("rpm", "--root", root, *args)

    # The same files under an earlier version stand for the release before, which had no .rpm.
    earlier, spec = built.folder("earlier"), REPOSITORY / "packaging/syndic-relay.spec"
    macros = {"_topdir": earlier, "staged": unpacked(built, "x86_64").parents[2]}
    macros |= {"relay_version": "0.0.1", "maintainer": "test", "day": "Fri Jan 01 2027"}
    run("rpmbuild", "-bb", *(f"--define={name} {value}" for name, value in macros.items()), spec)
    rule, link = root / "etc/syndic-relay/logrotate", root / "etc/logrotate.d/syndic-relay"

    assert "scriptlet failed" not in rpm("--install", "--nodeps", *earlier.glob("RPMS/*/*.rpm"))
    assert link.resolve() == rule
    rule.write_text("# edited\n")
    assert "scriptlet failed" not in rpm("--upgrade", "--nodeps", one("*.x86_64.rpm"))
    assert rpm("--query", "syndic-relay").strip() == one("*.x86_64.rpm").stem
    assert link.read_text() == "# edited\n"
    assert run(root / "usr/bin/syndic-relay", "--version").split()[1] in one("*.x86_64.rpm").name
    assert "scriptlet failed" not in rpm("--erase", "syndic-relay")
    left = [path.name for path in root.glob("[eu]*/**/*") if not path.is_dir()]
    assert left == ["logrotate.rpmsave"]


def test_a_second_build_in_another_folder_has_the_same_bytes(built):
    clone = TARGET / "second-build"
    shutil.rmtree(clone, ignore_errors=True)
    assert run("git", "status", "--porcelain") == "", (
        "commit first: this compares builds of one commit"
    )
    run("git", "clone", "--quiet", ".", clone)
    try:
        run(
            "packaging/build", "--out", "dist", cwd=clone, CARGO_TARGET_DIR=str(clone / "elsewhere")
        )
        assert (clone / "dist/SHA256SUMS").read_text() == one("SHA256SUMS").read_text()
    finally:
        shutil.rmtree(clone)
