"""Runs under a Salt release's Python, and prints as JSON what Salt's own config loader makes.

`defaults` prints the defaults of both files. `load` reads a list of `[config folder, environment]`
from standard input, and gives for each the syndic's and the master's settings, or null where Salt
refuses the files.
"""

import json
import logging
import os
import sys
from typing import Any
from unittest import mock

import salt.config
import salt.utils.network


def load(folder: str) -> dict[str, Any] | None:
    master_file, minion_file = f"{folder}/master", f"{folder}/minion"
    try:
        syndic = dict(salt.config.syndic_config(master_file, minion_file))
        master = dict(salt.config.master_config(master_file))
        names = syndic["master"] if isinstance(syndic["master"], list) else [syndic["master"]]
        syndic["addresses"] = {name: salt.utils.network.parse_host_port(name) for name in names}
    except (SystemExit, Exception):
        return None
    return {"syndic": syndic, "master": master}


def main() -> Any:
    if sys.argv[1] == "defaults":
        master, minion = salt.config.DEFAULT_MASTER_OPTS, salt.config.DEFAULT_MINION_OPTS
        return {"master": master.copy(), "minion": minion.copy()}
    results = []
    for folder, env in json.load(sys.stdin):
        with mock.patch.dict(os.environ, env):
            results.append(load(folder))
    return results


if __name__ == "__main__":
    logging.disable()
    json.dump(main(), sys.stdout, default=str)
