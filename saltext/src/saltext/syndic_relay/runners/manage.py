"""Salt's `manage` runner, with a `status` that does not take a relay for a minion that is down.

A relay has a key and never answers a ping. Salt's own `manage.down` names it, and with
`removekeys=True` deletes its key. Salt's loader takes a module whole from one place, so this one
offers all of Salt's functions as they are. `up` and `down` call the `status` below.
"""

from __future__ import annotations

import inspect
import os
from typing import Any

import salt.client
import salt.runners.manage
from salt.utils.functools import namespaced_function

__opts__: dict[str, Any]

for _name, _value in vars(salt.runners.manage).items():
    if inspect.isfunction(_value) and _value.__module__ == salt.runners.manage.__name__:
        globals()[_name] = namespaced_function(_value, globals())


def status(
    output: bool = True,
    tgt: Any = "*",
    tgt_type: str = "glob",
    timeout: float | None = None,
    gather_job_timeout: float | None = None,
) -> dict[str, list[str]]:
    """Pings the minions, and lists those that are up and those that are down.

    CLI Example:

    .. code-block:: bash

        salt-run manage.status tgt='web*' timeout=5 gather_job_timeout=10
    """
    with salt.client.get_local_client(__opts__["conf_file"]) as client:
        answers = client.cmd(
            tgt,
            "test.ping",
            timeout=timeout or __opts__["timeout"],
            tgt_type=tgt_type,
            full_return=True,
            gather_job_timeout=gather_job_timeout or __opts__["gather_job_timeout"],
        )
    # A relay that could not publish the ping fails it in each minion's name, with this outputter.
    up = {name for name, answer in answers.items() if answer and answer.get("out") != "no_return"}
    down = [name for name in answers.keys() - up if not _is_only_a_relay(name)]
    return {"up": sorted(up), "down": sorted(down)}


def _is_only_a_relay(name: str) -> bool:
    from saltext.syndic_relay.records import Records

    if not os.path.isfile(os.path.join(__opts__["syndic_dir"], name)):
        return False
    site = Records(__opts__).load((name,))
    return bool(site and not site.has_twin and name not in site.minions)
