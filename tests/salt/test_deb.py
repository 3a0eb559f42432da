"""What the Debian package holds and does. It is installed into a scratch folder."""

import gzip
import re

from installing import dpkg, install_deb, run, unit_setting

from harness import REPOSITORY, relay_binary


def test_the_package_installs_its_parts_and_leaves_none(lab):
    root = lab.folder("root")
    binary = install_deb(root)
    (package,) = root.glob("*.deb")
    assert re.search(r"libc6 .*libssl", run("dpkg-deb", "--field", package, "Depends"))
    run("lintian", "--fail-on", "error", package)
    copyright = (root / "usr/share/doc/syndic-relay/copyright").read_text()
    assert all(
        words in copyright for words in ("syndic-relay authors", "aws-lc-sys", "Tokio Contributors")
    )
    assert r"\-\-disable\-keepalive" in man_page(root, "syndic-relay")
    assert "json" in man_page(root, "syndic-relay-config")
    for shell in ("bash-completion/completions", "zsh/vendor-completions", "fish/vendor_*"):
        (script,) = root.glob(f"usr/share/{shell}/*syndic-relay*")
        assert "log-file-level" in script.read_text()

    assert unit_setting("Conflicts") == "salt-syndic.service"
    assert root / unit_setting("ExecStart").lstrip("/") == binary
    unit = root / "usr/lib/systemd/system/syndic-relay.service"
    trial = lab.root / unit.name
    trial.write_text(unit.read_text().replace("/usr/bin/syndic-relay", str(binary)))
    assert unit.name not in run("systemd-analyze", "verify", "--man=no", trial)
    run("systemd-analyze", "security", "--offline=yes", "--threshold=35", trial)

    # The rule steps aside for one of Salt's on the same log, and comes back without it.
    ours, salts = root / "etc/logrotate.d/syndic-relay", root / "etc/logrotate.d/salt-common"
    assert "/var/log/salt/syndic {" in ours.read_text()
    salts.write_text("/var/log/salt/syndic {\n}\n")
    dpkg(root, "--install", package)
    assert not ours.exists()
    salts.unlink()
    dpkg(root, "--install", package)
    assert ours.exists()

    dpkg(root, "--purge", "syndic-relay")
    assert [path for path in root.glob("[eu]*/**/*") if not path.is_dir()] == []


def test_a_binary_that_needs_a_later_glibc_or_another_library_fails_the_check_of_a_release(lab):
    check = REPOSITORY / "packaging/check-floor"
    refused = lab.processes.run([check, "2.28", relay_binary()])
    assert refused.returncode == 1
    assert re.search(
        r"needs glibc 2\.\d+, and may need 2\.28.*needs libssl", refused.stderr, re.DOTALL
    )
    assert lab.processes.run([check, "2.99", "/usr/bin/true"]).returncode == 0


def test_each_part_of_a_release_has_the_same_version():
    version = run(relay_binary(), "--version").split()[1]
    files = ["saltext/pyproject.toml", "formula/FORMULA", "formula/pillar.example"]
    for name in (*files, "formula/syndic-relay/defaults.yaml"):
        assert (
            re.search(r'(?m)^ *version(?:: | = ")([\d.]+)', (REPOSITORY / name).read_text())[1]
            == version
        )


def man_page(root, name):
    return gzip.decompress((root / f"usr/share/man/man1/{name}.1.gz").read_bytes()).decode()
