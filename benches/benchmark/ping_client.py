"""Pings `web*` many times as the `salt` command does, and prints how often just these answered.

Runs in a Salt virtualenv. The arguments are the master's config file, the count and the minions.
"""

import sys

import salt.client
import salt.config


def main(config_file: str, count: str, *minions: str) -> None:
    config, whole = salt.config.client_config(config_file), 0
    for _ in range(int(count)):
        # One client for all would fail in Salt's cache of patterns before the count is reached.
        with salt.client.get_local_client(mopts=config) as client:
            parts = client.cmd_cli("web*", "test.ping", expect_minions=True)
            answers = {name: answer["ret"] for part in parts for name, answer in part.items()}
        whole += answers == dict.fromkeys(minions, True)
    print(whole)


if __name__ == "__main__":
    main(*sys.argv[1:])
