"""Fires and stores returns through Salt's own `store_job`, as a master's worker does.

Runs in a Salt virtualenv with the master's config file as its argument. Each msgpack list of
returns on standard input is answered with one byte on standard output.
"""

import os
import sys

import msgpack
import salt.config
import salt.minion
import salt.utils.event
import salt.utils.job


def main(config_file: str) -> None:
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    opts = salt.config.master_config(config_file)
    modules = salt.minion.MasterMinion(opts, states=False, rend=False)
    event = salt.utils.event.get_master_event(opts, opts["sock_dir"], listen=False)
    for returns in msgpack.Unpacker(os.fdopen(0, "rb", buffering=0)):
        for load in returns:
            salt.utils.job.store_job(opts, load, event=event, mminion=modules)
        answers.write(b".")


if __name__ == "__main__":
    main(sys.argv[1])
