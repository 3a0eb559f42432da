"""Publishes jobs through Salt's own LocalClient, for the price of one Python start.

Runs in a Salt virtualenv with the master's config file as its argument. Each msgpack map on
standard input holds the arguments of `run_job`; the answer goes to standard output.
"""

import os
import sys

import msgpack
import salt.client


def main(config_file: str) -> None:
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    client = salt.client.get_local_client(config_file)
    for request in msgpack.Unpacker(os.fdopen(0, "rb", buffering=0), strict_map_key=False):
        try:
            answer = client.run_job(**request)
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        answers.write(msgpack.packb(answer))


if __name__ == "__main__":
    main(sys.argv[1])
