"""The relay knows each setting, algorithm and key of a publication in the pinned releases."""

import pytest

from harness import RELEASES, V3008
from harness.gaps import facts_of, gaps


@pytest.mark.parametrize("release", RELEASES)
def test_a_pinned_release_has_nothing_that_the_relay_does_not_know(release):
    assert gaps(facts_of(release)) == []


def test_what_a_later_release_adds_is_listed():
    facts = facts_of(V3008)
    assert {"resource_owners", "start_event", "traceparent", "serial"} <= set(facts["keys"])
    facts["settings"].append("syndic_later")
    facts["algorithms"]["VALID_KEY_TYPES"].append("slhdsa")
    facts["algorithms"]["VALID_COMPRESSIONS"] = ["zstd"]
    facts["keys"].append("priority")
    assert gaps(facts) == [
        "setting syndic_later",
        "algorithm slhdsa of key_type",
        "algorithm zstd in VALID_COMPRESSIONS",
        "key priority of a publication",
    ]
