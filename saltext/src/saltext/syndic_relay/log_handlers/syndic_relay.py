"""Hides the error that a caller logs when a relay takes its own id off the list of those expected.

Salt has no silent way to do that. The line is kept for any id that is not a syndic's.
"""

from __future__ import annotations

import logging
import os
from typing import Any

__opts__: dict[str, Any]

_LINE = "saltutil returning errors on minion %s"


def setup_handlers() -> bool:
    """It adds a filter, and so tells Salt that there is no handler."""
    syndics = __opts__.get("syndic_dir")

    def is_kept(record: logging.LogRecord) -> bool:
        if record.msg != _LINE or not isinstance(record.args, tuple):
            return True
        return not os.path.exists(f"{syndics}/{record.args[0]}")

    if syndics and __opts__.get("order_masters"):
        logging.getLogger("salt.client").addFilter(is_kept)
    return False
