"""Run by the Python of a Salt release: prints what of that release could concern a relay."""

import ast
import inspect
import json
import sys
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

import salt.channel.server
import salt.config
import salt.crypt
import salt.master
import salt.transport


def settings() -> list[str]:
    config = salt.config
    return sorted({*config.VALID_OPTS, *config.DEFAULT_MASTER_OPTS, *config.DEFAULT_MINION_OPTS})


def algorithms() -> dict[str, list[str]]:
    """Each list of valid values, by its name in Salt."""
    lists = {name: value for name, value in vars(salt.crypt).items() if name.startswith("VALID_")}
    lists["TRANSPORTS"] = salt.transport.TRANSPORTS
    return {name: sorted(values) for name, values in lists.items()}


def publication_keys() -> list[str]:
    """Salt has no list of them, so they are read from the functions that put a job together."""
    master, channel = salt.master.ClearFuncs, salt.channel.server.PubServerChannel
    functions = (master._prep_pub, master.publish, channel.wrap_payload, channel.publish)
    keys = {key for function in functions for key in keys_written_by(function)}
    if not {"fun", "arg", "tgt", "jid", "auth_list", "sig"} <= keys:
        sys.exit("this release puts its publications together elsewhere: mend salt_facts.py")
    return sorted(keys)


def keys_written_by(function: Callable[..., Any]) -> Iterator[str]:
    """Those that it puts into a `load` or a `payload`."""

    def is_job(node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id in ("load", "payload")

    def literal_keys(node: ast.AST) -> list[Any]:
        return list(node.keys) if isinstance(node, ast.Dict) else []

    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))):
        keys: list[Any] = []
        match node:
            case ast.Subscript(value=job, slice=key, ctx=ast.Store()) if is_job(job):
                keys = [key]
            case ast.Assign(targets=[job], value=value) if is_job(job):
                # A refusal is put together under the same name.
                keys = [] if "'error':" in ast.unparse(value) else literal_keys(value)
            case ast.Call(func=ast.Attribute(value=job, attr="setdefault")) if is_job(job):
                keys = node.args[:1]
            case ast.Call(func=ast.Attribute(value=job, attr="update")) if is_job(job):
                keys = [key for value in node.args for key in literal_keys(value)]
                yield from (keyword.arg for keyword in node.keywords if keyword.arg)
            case ast.Call(func=ast.Attribute(attr="inject"), args=[job]) if is_job(job):
                yield from ("traceparent", "tracestate")
        yield from (str(key.value) for key in keys if isinstance(key, ast.Constant))


if __name__ == "__main__":
    facts = {"settings": settings(), "algorithms": algorithms(), "keys": publication_keys()}
    print(json.dumps(facts))
