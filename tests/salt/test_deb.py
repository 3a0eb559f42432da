"""What the Debian package holds and does. It is installed into a scratch folder."""

import gzip
import re

from installing import dpkg, install_deb, run, unit_setting


def test_the_package_installs_its_parts_and_leaves_none(lab):
    root = lab.folder("root")
    binary = install_deb(root)
    (package,) = root.glob("*.deb")
    assert re.search(r"libc6 .*libssl", run("dpkg-deb", "--field", package, "Depends"))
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


def man_page(root, name):
    return gzip.decompress((root / f"usr/share/man/man1/{name}.1.gz").read_bytes()).decode()
