"""Config folders for the comparison with Salt's loader.

A case maps file names to text, in which `{dir}` stands for the case's folder.
"""

import random

BASE = {"master": "syndic_master: 127.0.0.1\n", "minion": "id: relay\n"}

WRITTEN = {
    "minimal": {},
    "nothing but comments": {"master": "# none\n#\n", "minion": "---\n# none"},
    "no minion file": {"minion": None},
    "no files": {"master": None, "minion": None},
    "crlf and bom": {
        "master": "\ufeffsyndic_master:\r\n  - a\r\n  - 'b:1'  # far\r\nret_port: 7\r\n",
        "minion": "\ufeff# first\r\nid: web\r\n",
    },
    "folder outranks file, include outranks folder": {
        "master": "syndic_master: a\nret_port: 1\nmaster_id: a\ninclude: extra",
        "master.d/1.conf": "syndic_master: b\nret_port: 2",
        "extra": "syndic_master: c",
    },
    "lists and maps join within a folder": {
        "master": "syndic_master: [main]",
        "master.d/a.conf": "syndic_master: [a, b]\npublisher_acl_blacklist: {users: [x]}",
        "master.d/b.conf": "syndic_master: [b, c]\npublisher_acl_blacklist: {modules: [y]}",
    },
    "files sort as text": {
        f"master.d/{name}.conf": f"syndic_master: [h{name}]" for name in ("10", "9", "B", "a", "a-")
    },
    "only visible conf files count": {
        "master.d/.hidden.conf": "ret_port: 1",
        "master.d/old.conf.bak": "ret_port: 2",
        "master.d/deep/er.conf": "ret_port: 3",
    },
    "includes nest from the including file": {
        "minion": "id: top\ninclude: [one/*.yml, '{dir}/abs', missing, 'two/**']",
        "one/a.yml": "id: one\nkeysize: 4096\ninclude: ../three/[a-c]?",
        "three/b1": "id: three",
        "abs": "hash_type: SHA512",
        "two/x": "master_port: 9",
    },
    "another default_include": {
        "master": "default_include: other/*",
        "master.d/a.conf": "ret_port: 1",
        "other/a": "syndic_master: other",
    },
    "a broken included file is skipped whole": {
        "master.d/a.conf": "ret_port: 1\nret_port: 2",
        "master.d/b.conf": "master_id: b\n\tsudo_acl: [",
        "master.d/c.conf": "just text",
        "master.d/d.conf": "job_cache: off",
    },
    "anchors and merge keys": {
        "master": "x: &x {ret_port: 5, syndic_master: &m up}\n<<: *x\nret_port: 6\nmaster_id: *m"
    },
    "block scalars, tags and flow over lines": {
        "master": "syndic_master: [a,\nb]\nmaster_id: >-\n  folded\nret_port: !!int '9'",
        "minion": 'id: !!str 007\npki_dir: "/a\\x41"',
    },
    "id file": {"minion": "root_dir: {dir}", "etc/salt/minion_id": " cached \r\nsecond"},
    "id file says localhost": {"minion": "root_dir: {dir}", "etc/salt/minion_id": "localhost"},
    "id file turned off": {
        "minion": "root_dir: {dir}\nminion_id_caching: False\nminion_id_lowercase: True",
        "etc/salt/minion_id": "cached",
    },
    "id file beside the config": {"minion": "", "minion_id": "not-read"},
    "host name without domain": {"minion": "minion_id_remove_domain: True\nappend_domain: x.y"},
    "domain already there": {"minion": "id: a.example.com\nappend_domain: example.com"},
    "id ends in a dot": {"minion": "id: a.\nappend_domain: example.com"},
    "id in pki_dir": {"minion": "id: a\nappend_minionid_config_dirs: [pki_dir]\nroot_dir: /r"},
    "addresses": {"master": "syndic_master: ['a:1', '[::1]:2', '0:0::3', 10.0.0.1, a_b.c-d]"},
    "long sock_dir": {"master": f"cachedir: /c\nsock_dir: /{'s' * 12}\nroot_dir: /r"},
    "sock_dir just short enough": {"master": f"cachedir: /c\nsock_dir: /{'s' * 11}\nroot_dir: /r"},
    "syslog": {"master": "syndic_log_file: file:///dev/log/LOG_DAEMON", "minion": "root_dir: /r"},
    "refused: repeated key": {"master": "a: 1\na: 2"},
    "refused: repeated merged key": {"master": "<<: [{a: 1}, {a: 2}]"},
    "refused: tab": {"master": "syndic_master:\n\t- a"},
    "refused: open quote": {"minion": "id: 'a"},
    "refused: not a map": {"minion": "- id"},
    "refused: two documents": {"minion": "id: a\n---\nid: b"},
    "refused: template": {"minion": "id: {{ name }}"},
    "refused: unknown alias": {"minion": "id: *name"},
    "refused: algorithm": {"minion": "signing_algorithm: ROT13"},
    "refused: address": {"master": "syndic_master: a b"},
    "refused: folder among the includes": {"master.d/a.conf/file": ""},
    "refused: ring of includes": {"master": "include: a", "a": "include: a"},
}

#: As `id`, which Salt turns back into text after YAML has given it a type.
SCALARS = """yes No ON off y n tRue ~ null Null 0 00 010 -010 +010 09 0o10 0x1F 0X1F 0b11 1_000 _1
    1:30 1:60 190:20:30 1:30.5 1.10 1. .5 -.5 1e3 1.0e3 1.0e+3 1.e-9 1.5E+20 .inf -.Inf .nan
    2026-01-02 10.0.0.1 123456789012345678901234567890 '010' "yes" a#b é"""

_FLAGS = ["True", "false", "yes", "off", "1", "0"]
_PORTS = ["4506", "4600", "'4700'", "04711", "0x1200"]
_PATHS = ["/srv/a", "/srv/a/b/", "rel/x", "/root1/in", "/root10/../x", "/var//x/./y"]
_LEVELS = ["debug", "info", "ERROR", "quiet"]

#: Settings that matter to a syndic, each with values to choose from.
CHOICES = {
    "id": ["web", "0123", "'a b'"],
    "append_domain": ["example.com"],
    "root_dir": ["/", "/root1", "/root1/", "/root2"],
    "syndic_master": ["a", "b:7", "[a, c]", "['[::1]:9', d]"],
    "syndic_failover": ["random", "ordered"],
    "syndic_mode": ["sync", "cluster"],
    "master_id": ["m1", "m2"],
    "transport": ["zeromq", "tcp"],
    "hash_type": ["md5", "SHA512"],
    "keysize": ["2048", "4096"],
    "signing_algorithm": ["PKCS1v15-SHA224"],
    "encryption_algorithm": ["OAEP-SHA224"],
    "syndic_finger": ["'aa:bb'"],
    "interface": ["127.0.0.2", "'::1'"],
    "ipc_mode": ["ipc", "tcp"],
    "user": ["salt", "root"],
    "syndic_user": ["nobody"],
    "ext_job_cache": ["redis"],
    "acceptance_wait_time": ["1", "1:30"],
    "auth_timeout": ["30"],
    "recon_max": ["20_000"],
    "tcp_keepalive_idle": ["-1", "60"],
    "publisher_acl_blacklist": ["{users: [a]}", "{users: [b], modules: [cmd.*]}"],
    "log_level": _LEVELS,
    "log_level_logfile": _LEVELS,
    **dict.fromkeys(["syndic_master_port", "master_port", "ret_port"], _PORTS),
    **dict.fromkeys(["pki_dir", "cachedir", "sock_dir"], _PATHS),
    **dict.fromkeys(["syndic_pidfile", "syndic_log_file"], _PATHS),
    **dict.fromkeys(["ipv6", "sign_pub_messages", "zmq_filtering", "sudo_acl"], _FLAGS),
    **dict.fromkeys(["rejected_retry", "tcp_keepalive", "syndic_forward_all_events"], _FLAGS),
}


def scattered(seed):
    """Random settings strewn over both sides' files, saved as various editors would."""
    rng, files = random.Random(seed), {}
    for side in ("master", "minion"):
        includes = {side: f"include: {side}.more/*", f"{side}.more/b": "include: ../nested"}
        for name in (*includes, f"{side}.d/a.conf", f"{side}.d/b.conf", f"{side}.more/a", "nested"):
            keys = rng.sample(sorted(CHOICES), rng.randrange(9))
            lines = [f"{key}: {rng.choice(CHOICES[key])}" for key in keys]
            lines += [includes.get(name, "# a comment"), ""]
            rng.shuffle(lines)
            files[name] = rng.choice(["", "\ufeff"]) + rng.choice(["\n", "\r\n"]).join(lines)
    return files


def all_cases():
    scalars = {f"id: {text}": {"minion": f"id: {text}"} for text in SCALARS.split()}
    strewn = {f"seed {seed}": scattered(seed) for seed in range(100)}
    return {name: BASE | files for name, files in (WRITTEN | scalars | strewn).items()}
