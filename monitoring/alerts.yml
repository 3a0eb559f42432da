# Prometheus alert rules. They expect the relays to be scraped by a job named syndic-relay.
groups:
  - name: syndic-relay
    rules:
      - alert: SyndicRelayDown
        expr: up{job="syndic-relay"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Check that the relay runs."

      - alert: SyndicRelayLowerBusDown
        expr: syndic_relay_lower_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read the lower bus. Check the lower master."

      - alert: SyndicRelayLowerMasterStalled
        expr: syndic_relay_lower_stalled == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The lower master of {{ $labels.instance }} does not answer jobs. Check that master."

      - alert: SyndicRelayReturnsHeld
        expr: syndic_relay_returns_held == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.upper }} has require_minion_sign_messages, so {{ $labels.instance }} sends it no returns."

      - alert: SyndicRelayCutOff
        expr: max without (upper, state) (syndic_relay_link_state{state="connected"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reaches no upper master. Run syndic-relay doctor."

      - alert: SyndicRelayLinkDown
        # Not by state, or a link that alternates between two bad states would never be down for long.
        expr: max without (state) (syndic_relay_link_state{state="connected"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not connected to {{ $labels.upper }}. syndic-relay status says why."

      - alert: SyndicRelayLinkFlapping
        expr: increase(syndic_relay_link_connects_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps reconnecting to {{ $labels.upper }}. Jobs published in a gap are missed."

      - alert: SyndicRelayBacklogOld
        expr: syndic_relay_queue_oldest_age_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds items for {{ $labels.upper }} that are over 5 minutes old."

      - alert: SyndicRelayQueueNearlyFull
        expr: syndic_relay_queue_bytes / syndic_relay_queue_max_bytes > 0.8
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The queue of {{ $labels.instance }} for {{ $labels.upper }} is over 80% full."

      - alert: SyndicRelayDroppingReturns
        # What failed over is in the queue of another upper master.
        expr: increase(syndic_relay_dropped_total{kind="return",reason!="failed_over"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} dropped returns for {{ $labels.upper }}: {{ $labels.reason }}."

      - alert: SyndicRelayQuarantineFull
        expr: increase(syndic_relay_quarantine_refused_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} lost returns to a full quarantine. See syndic-relay quarantine."

      - alert: SyndicRelayDroppingEvents
        expr: increase(syndic_relay_dropped_total{kind="event",reason!="stale"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} dropped events for {{ $labels.upper }}: {{ $labels.reason }}."

      - alert: SyndicRelayJobsNotRun
        expr: increase(syndic_relay_jobs_total{outcome=~"expired|overflow|malformed|unverified|missed"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} did not run jobs from {{ $labels.upper }}: {{ $labels.outcome }}."

      - alert: SyndicRelaySkippingEvents
        expr: increase(syndic_relay_skipped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} set events aside: {{ $labels.reason }}. Its log names them."

      - alert: SyndicRelayViolations
        expr: increase(syndic_relay_violations_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Returns through {{ $labels.instance }} break the contract in {{ $labels.field }}."

      - alert: SyndicRelayReloadFailed
        expr: syndic_relay_reload_failed == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not reload, and keeps its old settings. Its log has the cause."

      - alert: SyndicRelaySpoolDegraded
        expr: syndic_relay_spool_degraded == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write its spool, so a crash would lose new items."
