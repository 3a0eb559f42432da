"""Pings `web*` many times as the `salt` command does, and prints how often just these answered.

Runs in a Salt virtualenv. The arguments are the master's config file, the count and the minions.
"""

import sys

import salt.client


def main(config_file: str, count: str, *minions: str) -> None:
    whole = 0
    with salt.client.get_local_client(config_file) as client:
        for _ in range(int(count)):
            parts = client.cmd_cli("web*", "test.ping", expect_minions=True)
            answers = {name: answer["ret"] for part in parts for name, answer in part.items()}
            whole += answers == dict.fromkeys(minions, True)
    print(whole)


if __name__ == "__main__":
    main(*sys.argv[1:])
