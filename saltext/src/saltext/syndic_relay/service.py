"""The engine's loop: takes events, asks relays, and saves what has changed."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import salt.client
import salt.utils.event

from .asks import FUNCTION, Asks
from .audit import Audit
from .enrolment import Enrolment
from .inbox import Arrival, Inbox
from .liveness import Liveness, is_heartbeat
from .partners import pair_up, relays_of
from .placeholders import RelayPath, is_valid_id
from .proofs import VERSION, BadMessage, Failure, Message, News, Page, open_proof
from .rules import Rules
from .sites import Site

log = logging.getLogger(__name__)

_TICK = 0.1
#: A site's list of minions is written whole, so a large one is written less often.
_SAVE_SECONDS_PER_MINION = 0.002


class _Word(NamedTuple):
    """What an ask tells a relay. The relay gives callers less help for it."""

    is_complete: bool
    has_twin: bool
    has_partner: bool
    #: The partners whose ids the relay may take off a caller's list, since a dead one cannot.
    idle_ids: list[str]


class Service:
    def __init__(self, opts: dict[str, Any], rules: Rules) -> None:
        self._opts, self._rules = opts, rules
        self._inbox = Inbox(opts)
        self._enrolment = Enrolment(opts)
        self._sites = self._enrolment.sites
        self._asks = Asks()
        self._audit = Audit(self._enrolment, time.monotonic())
        bus = salt.utils.event.get_master_event(opts, opts["sock_dir"], listen=False)
        self._liveness = Liveness(opts, self._sites, bus.fire_event)
        self._client: Any = None
        self._told: dict[Site, _Word] = {}
        #: Whether that includes the list of minions.
        self._unsaved: dict[Site, bool] = {}
        self._next_save: dict[Site, float] = {}
        self._are_pairs_outdated, self._next_pairing = False, 0.0
        self._bad_messages = 0

    def run(self) -> None:
        self._greet_all(time.monotonic())
        next_tick = 0.0
        while True:
            arrival = self._inbox.take(_TICK)
            if arrival:
                _guarded(self._on_arrival, arrival)
            # Time counts only as far as the bus has been read, or a slow engine sees sites die.
            now = arrival.at if arrival else time.monotonic()
            if now >= next_tick:
                next_tick = time.monotonic() + _TICK
                for step in (self._audit.step, self._announce, self._save, self._ask):
                    _guarded(step, now)

    def _greet_all(self, now: float) -> None:
        """Relays that signed in before the engine listened would else wait for their heartbeat."""
        folder = self._opts["syndic_dir"]
        for relay in os.listdir(folder) if os.path.isdir(folder) else ():
            self._top_site(relay)
        for site in self._sites.values():
            rule = self._rules.for_relay(site.path[0])
            site.is_stale |= bool(rule) and site.rule != repr(rule)
            if not rule:
                site.failure = (
                    "`sites` no longer allows it; `syndic_relay.forget` removes its minions"
                )
                log.warning("syndic_relay: %s: %s", site.label, site.failure)
                self._changed(site)
            self._look_for_twin(site)
            self._asks.ask_anew(site.path, now)

    # Events.

    def _on_arrival(self, arrival: Arrival) -> None:
        kind, name, data, now = arrival
        if kind == "inventory":
            self._on_proof(name, data, now)
        elif kind == "heartbeat":
            self._on_heartbeat(name, data, now)
        elif kind == "key" and is_valid_id(data.get("id")):
            for site in self._sites.values():
                self._enrolment.check(site, data["id"])
        elif kind == "forgotten":
            self._on_forgotten(data)
        elif kind in ("up", "degraded", "down") and "__peer_id" in data:
            for site in self._sites_of(name, data.get("path")):
                self._liveness.on_announced(site, kind, now)
                self._changed(site)
        elif kind == "doctor" or str(data.get("tag")).startswith("salt/syndic/"):
            for site in self._sites_of(name, None):
                self._asks.on_sign_of_life(site.path, now)
        elif kind == "start" and (name,) in self._sites:
            self._look_for_twin(self._sites[(name,)])

    def _on_heartbeat(self, relay: str, data: dict[str, Any], now: float) -> None:
        if not is_heartbeat(data):
            return self._on_bad_message(relay, "it is no heartbeat")
        marks = data.get("_relay")
        hops = marks.get("hops") if isinstance(marks, dict) else None
        for site in self._sites_of(relay, hops[::-1] if isinstance(hops, list) else None):
            self._liveness.on_heartbeat(site, data, now)
            self._changed(site)
            if "cursor" in data and (data["cursor"] != site.cursor or site.digest is None):
                # A relay that has restarted has passed on no news from below meanwhile.
                for asked in [site] if data["cursor"] else self._enrolment.tree(site):
                    self._asks.on_sign_of_life(asked.path, now)

    def _on_proof(self, relay: str, data: dict[str, Any], now: float) -> None:
        if not (is_valid_id(relay) and self._rules.for_relay(relay)):
            return self._on_bad_message(relay, "`sites` does not allow that relay")
        # Each member of a cluster also sees the answers to the others.
        if "nonce" in data and not self._asks.is_awaited(data["nonce"]):
            return log.debug("syndic_relay: an answer from %s is to no open ask", relay)
        try:
            if not (key := self._enrolment.keys.public_key(relay)):
                raise BadMessage("this master has not accepted a key of that name")
            message = open_proof(relay, key, data)
        except BadMessage as error:
            return self._on_bad_message(relay, str(error))
        site, content = self._sites.get(message.path), message.content
        if not site:
            return
        if isinstance(content, News):
            self._on_news(site, content, now)
        elif not self._asks.take_answer(site.path, content.nonce, now):
            self._on_bad_message(relay, "it answers no open ask")
        elif isinstance(content, Failure):
            if site.failure != content.reason:
                log.warning("syndic_relay: %s keeps its minions: %s", site.label, content.reason)
            site.names, site.failure = site.names or message.names, content.reason
            self._changed(site)
        else:
            self._on_page(site, message, content, now)

    def _on_page(self, site: Site, message: Message, page: Page, now: float) -> None:
        rule = self._rules.for_relay(site.path[0])
        assert rule, "the proof was opened"
        if site.names != message.names:
            for renamed in self._enrolment.tree(site) if site.names else ():
                renamed.is_stale |= renamed is not site or not page.is_first
            site.names = message.names
        # The relay's policy may have changed, and with it what the sites below it may send.
        for below in self._enrolment.tree(site) if page.is_first else ():
            if below is not site:
                self._asks.on_sign_of_life(below.path, now)
        if not page.minions.keys() <= site.minions.keys() or page.is_first:
            # The relay helps callers with a new minion until it hears that this master has it.
            self._told.pop(site, None)
        self._changed(site, with_minions=True)
        self._are_pairs_outdated = True
        try:
            self._enrolment.apply(site, page, rule)
        except Exception as error:
            site.digest, site.failure = None, f"this master could not store it: {error}"
            raise
        if page.digest is None:
            self._asks.ask_anew(site.path, now)

    def _on_news(self, site: Site, news: News, now: float) -> None:
        for name, heard in news.heard.items():
            if (minion := site.minions.get(name)) and heard > minion.heard:
                site.minions[name] = minion._replace(heard=min(heard, int(time.time())))
                self._changed(site, with_minions=True)
        if news.cursor != site.cursor or site.failure:
            self._asks.on_sign_of_life(site.path, now)

    def _on_forgotten(self, data: dict[str, Any]) -> None:
        """Any minion can fire this, so only a site whose placeholders are gone is dropped."""
        site = self._sites.get(tuple(map(str, data.get("path", ()))))
        if not site or any(self._enrolment.keys.holder(name) == site.path for name in site.minions):
            return
        # Its placeholders may be a partner's.
        if site.partners and self._enrolment.records.load(site.path):
            return
        if self._enrolment.tree(site) == [site]:
            self._enrolment.forget(site)
            self._are_pairs_outdated = True

    def _on_bad_message(self, relay: str, why: str) -> None:
        self._bad_messages += 1
        is_logged = self._bad_messages <= 20 or self._bad_messages.bit_count() == 1
        text = "syndic_relay: ignored a message in the name of %r: %s (%d so far)"
        log.log(
            logging.WARNING if is_logged else logging.DEBUG,
            text,
            relay[:255],
            why,
            self._bad_messages,
        )

    def _sites_of(self, relay: str, path: object) -> list[Site]:
        """The sites that an event may be about. `path` is what it claims, if anything."""
        claimed = tuple(map(str, path)) if isinstance(path, list) else (relay,)
        if claimed == (relay,) and (top := self._top_site(relay)):
            return [top]
        if claimed in self._sites and claimed[-1] == relay:
            return [self._sites[claimed]]
        return [site for site in self._sites.values() if path is None and site.relay == relay]

    def _top_site(self, relay: str) -> Site | None:
        """A new one is kept only if it answers."""
        if (relay,) not in self._sites:
            is_allowed = is_valid_id(relay) and self._rules.for_relay(relay)
            if not (is_allowed and self._enrolment.keys.public_key(relay)):
                return None
            self._sites[(relay,)] = Site((relay,))
            self._look_for_twin(self._sites[(relay,)])
        return self._sites[(relay,)]

    def _look_for_twin(self, site: Site) -> None:
        grains = self._enrolment.grains
        site.has_twin = len(site.path) > 1 or not grains.is_on or grains.is_direct(site.relay)
        self._changed(site)

    # Each tick.

    def _announce(self, now: float) -> None:
        for site in self._liveness.announce(now):
            self._changed(site)

    def _changed(self, site: Site, with_minions: bool = False) -> None:
        self._unsaved[site] = self._unsaved.get(site, False) or with_minions

    def _is_candidate(self, site: Site) -> bool:
        """Whether nothing but an event says that it is a relay."""
        is_bare = len(site.path) == 1 and not site.names and not site.minions
        return is_bare and self._enrolment.tree(site) == [site]

    def _save(self, now: float) -> None:
        for site, with_minions in list(self._unsaved.items()):
            if self._sites.get(site.path) is site and not self._is_candidate(site):
                if with_minions and now < self._next_save.get(site, 0):
                    continue
                self._enrolment.records.save(site, with_minions)
                if with_minions:
                    self._next_save[site] = now + len(site.minions) * _SAVE_SECONDS_PER_MINION
            del self._unsaved[site]

    def _ask(self, now: float) -> None:
        for path in self._asks.take_unanswered(now):
            if path in self._sites and self._is_candidate(self._sites[path]):
                del self._sites[path]
        self._pair_up(now)
        words = self._words()
        for site in [site for site in self._told if site not in words]:
            del self._told[site]
            self._next_save.pop(site, None)
            self._liveness.drop(site)
        for site, word in words.items():
            if site.is_stale or self._told.get(site) != word:
                if site.is_stale:
                    site.cursor, site.digest, site.is_stale = None, None, False
                self._told[site] = word
                self._changed(site, with_minions=True)
                self._asks.ask_anew(site.path, now)
        asks = []
        for path, nonce in self._asks.take_due(now).items():
            if not (asked := self._sites.get(path)) or not self._rules.for_relay(path[0]):
                self._asks.drop(path)
                continue
            position = {"cursor": asked.cursor, "digest": asked.digest}
            size = {"page_bytes": int(self._opts["max_event_size"]) // 4}
            asks.append(
                {"path": path, "nonce": nonce, **position, **size, **words[asked]._asdict()}
            )
        if asks:
            self._publish({"v": VERSION, "asks": asks})

    def _pair_up(self, now: float) -> None:
        if self._are_pairs_outdated and now >= self._next_pairing:
            began = time.monotonic()
            for site in pair_up(self._sites):
                self._changed(site)
            # It looks at every minion of the sites that share a name.
            self._next_pairing = now + 10 * (time.monotonic() - began)
            self._are_pairs_outdated = False

    def _words(self) -> dict[Site, _Word]:
        incomplete: set[RelayPath] = set()
        for site in self._sites.values():
            doubtful = {refusal.holder for refusal in site.refused.values()}
            if doubtful or site.has_more_refused or not site.is_read or site.failure:
                for path in (site.path, *doubtful):
                    incomplete.update(path[:depth] for depth in range(1, len(path) + 1))
        words = {}
        for path, site in self._sites.items():
            relays = relays_of(site, self._sites)
            # One relay under two masters has two paths.
            partners = [other for other in relays if other.relay != site.relay]
            idle_ids = [
                other.relay
                for other in partners
                if not (other.has_twin or other.path in incomplete)
                and not any(other.relay in relay.minions for relay in relays)
            ]
            words[site] = _Word(path not in incomplete, site.has_twin, bool(partners), idle_ids)
        return words

    def _publish(self, argument: dict[str, Any]) -> None:
        """With `order_masters`, a master gives its relays even a job that targets nobody."""
        client, self._client = self._client, None
        client = client or salt.client.get_local_client(mopts=self._opts)
        try:
            client.pub([], FUNCTION, [argument], tgt_type="list", timeout=30)
        except Exception as error:
            # A new client reads the master's key anew.
            client.destroy()
            log.warning("syndic_relay: could not ask the relays, and will try again: %s", error)
        else:
            self._client = client


def _guarded(step: Callable[[Any], None], argument: Any) -> None:
    """One bad event, or a full disk, must not stop the engine."""
    try:
        step(argument)
    except Exception:
        log.exception("syndic_relay: %s failed", step.__name__.strip("_"))
        time.sleep(_TICK)
