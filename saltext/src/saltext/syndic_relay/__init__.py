"""Makes a master know the minions and the sites behind its relays.

Salt loads `engines`, `runners` and `log_handlers`. The modules beside them do the work:

| Module | Job |
|---|---|
| `rules` | The engine's settings |
| `placeholders`, `grain_cache` | What stands for a relayed minion on this master |
| `sites`, `records` | What is known of each site, in memory and in the master's cache |
| `proofs` | Whether a message is a relay's own, and what it says |
| `enrolment` | Turns a page of an inventory into placeholders, within the rules |
| `audit` | Notices what was changed behind the engine's back |
| `asks` | Whom to ask, and when |
| `partners` | Which relays are one site |
| `copies` | Fires an event once that came through several relays |
| `liveness` | The `up`, `degraded` and `down` events |
| `inbox`, `service` | The engine's two threads |
| `views` | What the runner shows |

Every Salt program imports this file, so it imports nothing.
"""
