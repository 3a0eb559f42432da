"""Light minions: a hundred of them cost less than one real minion."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgpack

from .daemon import Daemon
from .keys import key_pair
from .master import Master
from .releases import salt_program


class LightMinions(Daemon):
    """`count` minions named `<name>-000` and so on, on a ZeroMQ master.

    They match glob and list targets. `light.work SHORTEST LONGEST [FAILING ID...]` takes a random
    time between the two, and `light.last SECONDS` takes time only on the last of them to get it.
    `saltutil.find_job` finds such work, and any other function returns True.
    """

    def __init__(self, master: Master, count: int, name: str = "light") -> None:
        super().__init__(master.lab, name)
        self.master = master
        self.ids = [f"{name}-{number:03}" for number in range(count)]
        self.glob = f"{name}-*"
        key = key_pair("light minions")
        key.write(self.root, "minion")
        for minion_id in self.ids:
            master.accept(minion_id, key)
        config = {
            "ids": self.ids,
            "requests": f"tcp://{master.address}:{master.ret_port}",
            "publisher": f"tcp://{master.address}:{master.publish_port}",
        }
        (self.root / "fleet.json").write_text(json.dumps(config))
        self._record = self.root / "publications"
        master.wait_ready()
        self.start()
        self.wait_for(self._record.exists, "every sign-in")
        self.wait_for(self._hears_jobs, "a job to arrive")

    def command(self) -> Sequence[object]:
        script = Path(__file__).with_name("light_client.py")
        return [salt_program(self.master.release, "python"), "-I", script, self.root]

    def publications(self) -> list[Any]:
        """Every job that the master has published since they joined, whatever its target."""
        record = io.BytesIO(self._record.read_bytes())
        return list(
            msgpack.Unpacker(record, strict_map_key=False, unicode_errors="surrogateescape")
        )

    def remove(self) -> None:
        super().remove()
        for minion_id in self.ids:
            (self.master.pki_dir / "minions" / minion_id).unlink(missing_ok=True)

    def _hears_jobs(self) -> bool:
        """A subscriber misses what was published before it joined."""
        try:
            return bool(self.master.publish(self.ids[:1]).wait(self.ids[0], timeout=2))
        except TimeoutError:
            return False
