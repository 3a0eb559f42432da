"""What the tests of keys and algorithms share."""

from dataclasses import dataclass

from harness import Master, Relay


@dataclass
class Masters:
    """Each test brings its own relay, under an id of its own."""

    upper: Master
    lower: Master

    def relay(self, relay_id, minion=None, **options):
        return Relay(self.lower, self.upper, relay_id, minion=minion, **options)

    def prove(self):
        self.upper.lab.prove()
        assert self.upper.publish("behind", "test.echo", "hi").wait("behind")["return"] == "hi"

    def printed_finger(self):
        printed = self.upper.cli("salt-key", "--out=json", "-F").json()["local"]
        return printed.get("master.pub") or printed[f"{self.upper.name}.pub"]


def wait_state(relay, state, words):
    def link():
        link = relay.status()["uppers"][0]
        return link["state"] == state and words in link["detail"] and link

    return relay.wait_for(link, f"the state {state} with {words!r}")


def checks(relay, status):
    report = relay.cli("doctor", "--json").json()
    return {check["check"]: check for check in report["checks"] if check["status"] == status}
