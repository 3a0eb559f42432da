# promtool test rules monitoring/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a healthy relay with a short outage and old losses is quiet
    interval: 1m
    input_series:
      - {series: 'up{job="syndic-relay",instance="a"}', values: 1x18 0 0}
      - {series: 'syndic_relay_lower_connected{instance="a"}', values: 1x18 0 0}
      - {series: 'syndic_relay_link_state{instance="a",upper="top",state="connected"}', values: 1x18 0 0}
      - {series: 'syndic_relay_link_state{instance="a",upper="top",state="pending"}', values: 0x20}
      - {series: 'syndic_relay_link_connects_total{instance="a",upper="top"}', values: 1x10 3x9}
      - {series: 'syndic_relay_queue_oldest_age_seconds{instance="a",upper="top"}', values: 200x20}
      - {series: 'syndic_relay_queue_bytes{instance="a",upper="top"}', values: 70x20}
      - {series: 'syndic_relay_queue_max_bytes{instance="a",upper="top"}', values: 100x20}
      - {series: 'syndic_relay_dropped_total{instance="a",upper="top",kind="return",reason="queue_full"}', values: 0 9x19}
      - {series: 'syndic_relay_dropped_total{instance="a",upper="top",kind="return",reason="failed_over"}', values: 0+1x20}
      - {series: 'syndic_relay_dropped_total{instance="a",upper="top",kind="event",reason="stale"}', values: 0+1x20}
      - {series: 'syndic_relay_jobs_total{instance="a",upper="top",outcome="published"}', values: 0+1x20}
      - {series: 'syndic_relay_skipped_total{instance="a",reason="malformed"}', values: 0 9x19}
      - {series: 'syndic_relay_violations_total{instance="a",field="retcode"}', values: 0 9x19}
      - {series: 'syndic_relay_spool_degraded{instance="a"}', values: 0x20}
    promql_expr_test:
      - expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  - name: each fault raises its own alert
    interval: 1m
    input_series:
      - {series: 'up{job="syndic-relay",instance="down"}', values: 0x20}
      - {series: 'syndic_relay_lower_connected{instance="bus"}', values: 0x20}
      - {series: 'syndic_relay_lower_stalled{instance="stall"}', values: 1x20}
      - {series: 'syndic_relay_returns_held{instance="held",upper="a"}', values: 1x20}
      - {series: 'syndic_relay_jobs_total{instance="away",upper="a",outcome="missed"}', values: 0x19 1}
      - {series: 'syndic_relay_link_state{instance="cut",upper="a",state="connected"}', values: 1x15 0x4}
      - {series: 'syndic_relay_link_state{instance="half",upper="a",state="connected"}', values: 0x20}
      - {series: 'syndic_relay_link_state{instance="half",upper="b",state="connected"}', values: 1x20}
      - {series: 'syndic_relay_link_connects_total{instance="flap",upper="a"}', values: 0+1x20}
      - {series: 'syndic_relay_queue_oldest_age_seconds{instance="old",upper="a"}', values: 0+60x20}
      - {series: 'syndic_relay_queue_bytes{instance="full",upper="a"}', values: 90x20}
      - {series: 'syndic_relay_queue_max_bytes{instance="full",upper="a"}', values: 100x20}
      - {series: 'syndic_relay_dropped_total{instance="returns",upper="a",kind="return",reason="queue_full"}', values: 0x19 1}
      - {series: 'syndic_relay_dropped_total{instance="events",upper="a",kind="event",reason="queue_full"}', values: 0x19 1}
      - {series: 'syndic_relay_jobs_total{instance="jobs",upper="a",outcome="expired"}', values: 0x19 1}
      - {series: 'syndic_relay_skipped_total{instance="skip",reason="malformed"}', values: 0x19 1}
      - {series: 'syndic_relay_violations_total{instance="breach",field="retcode"}', values: 0x19 1}
      - {series: 'syndic_relay_quarantine_refused_total{instance="kept"}', values: 0x19 1}
      - {series: 'syndic_relay_spool_degraded{instance="disk"}', values: 1x20}
      - {series: 'syndic_relay_reload_failed{instance="typo"}', values: 0x19 1}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SyndicRelayDown",instance="down"}', value: 1}
          - {labels: '{alertname="SyndicRelayLowerBusDown",instance="bus"}', value: 1}
          - {labels: '{alertname="SyndicRelayLowerMasterStalled",instance="stall"}', value: 1}
          - {labels: '{alertname="SyndicRelayReturnsHeld",instance="held"}', value: 1}
          - {labels: '{alertname="SyndicRelayJobsNotRun",instance="away"}', value: 1}
          - {labels: '{alertname="SyndicRelayCutOff",instance="cut"}', value: 1}
          - {labels: '{alertname="SyndicRelayLinkDown",instance="half"}', value: 1}
          - {labels: '{alertname="SyndicRelayLinkFlapping",instance="flap"}', value: 1}
          - {labels: '{alertname="SyndicRelayBacklogOld",instance="old"}', value: 1}
          - {labels: '{alertname="SyndicRelayQueueNearlyFull",instance="full"}', value: 1}
          - {labels: '{alertname="SyndicRelayDroppingReturns",instance="returns"}', value: 1}
          - {labels: '{alertname="SyndicRelayDroppingEvents",instance="events"}', value: 1}
          - {labels: '{alertname="SyndicRelayJobsNotRun",instance="jobs"}', value: 1}
          - {labels: '{alertname="SyndicRelaySkippingEvents",instance="skip"}', value: 1}
          - {labels: '{alertname="SyndicRelayViolations",instance="breach"}', value: 1}
          - {labels: '{alertname="SyndicRelayQuarantineFull",instance="kept"}', value: 1}
          - {labels: '{alertname="SyndicRelaySpoolDegraded",instance="disk"}', value: 1}
          - {labels: '{alertname="SyndicRelayReloadFailed",instance="typo"}', value: 1}
    alert_rule_test:
      - alertname: SyndicRelayDroppingReturns
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: returns, upper: a, kind: return, reason: queue_full}
            exp_annotations: {summary: "returns dropped returns for a: queue_full."}
