"""Enrols the minions behind this master's relays, and watches the relays' heartbeats.

.. code-block:: yaml

    engines:
      - syndic_relay:
          sites: ['*']
"""

from __future__ import annotations

import logging
import signal
from typing import Any

log = logging.getLogger(__name__)

__opts__: dict[str, Any]


def start(**settings: Any) -> None:
    """Runs until the master stops. `sites` has the ids of the relays that may enrol minions."""
    # Salt imports each engine's file in the master's main process, which needs none of this.
    from saltext.syndic_relay.rules import Rules, SettingError
    from saltext.syndic_relay.service import Service

    opts = dict(__opts__)
    try:
        if opts["__role"] != "master" or not opts["order_masters"]:
            raise SettingError("it runs only on a master that has `order_masters: True`")
        rules = Rules(**settings)
    except SettingError as error:
        log.error("syndic_relay: the engine does nothing, since %s", error)
        # The master would start it again and again.
        while True:
            signal.pause()
    Service(opts, rules).run()
