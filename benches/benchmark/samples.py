"""The returns that are measured."""

from typing import Any

from harness import Lab, Master, Minion, made_up_return

Return = tuple[str, dict[str, Any]]

SMALL = 1_000
LARGE = 200_000

#: About what one `file.managed` state adds to a return.
_BYTES_PER_STATE = 300


def minion_id(number: int) -> str:
    """The stand-in relies on this form."""
    return f"minion-{number:07}"


def command_return(jid: str, number: int, size: int) -> Return:
    """The return of a command that printed `size` characters."""
    line = "0123456789 abcdefghijklmnopqrstuvwxyz ./:=-\n"
    output = (line * (size // len(line) + 1))[:size]
    fields = {"fun": "cmd.run", "fun_args": ["report"], "user": "root", "return": output}
    return made_up_return(jid, minion_id(number), **fields)


def highstate(size: int) -> bytes:
    """The body of the event in which a real minion returns a highstate of about `size` bytes."""
    with Lab() as lab:
        master = Master(lab, "master")
        folder = lab.folder("managed")
        states = (
            f"config-{number}:\n  file.managed:\n    - name: {folder}/{number}.conf\n"
            f"    - contents: port {number}\n    - mode: 644\n"
            for number in range(size // _BYTES_PER_STATE)
        )
        master.write_file("top.sls", "base:\n  '*': [service]\n")
        master.write_file("service.sls", "".join(states))
        minion = Minion(master, minion_id(0))
        lab.prove()
        [event] = master.publish(minion.id, "state.highstate").wait_count(1)
        if event.data["retcode"] != 0:
            raise RuntimeError(f"the highstate failed: {event}")
        return event.body
