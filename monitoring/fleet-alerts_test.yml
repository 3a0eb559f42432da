# promtool test rules monitoring/fleet-alerts_test.yml
rule_files: [fleet-alerts.yml]
evaluation_interval: 1m
tests:
  - name: each fault raises its own alert, and a sound site none
    interval: 1m
    input_series:
      - {series: 'syndic_relay_fleet_connected{job="syndic-relay-fleet",instance="top"}', values: 1x20}
      - {series: 'syndic_relay_site_state{job="syndic-relay-fleet",instance="a",state="up"}', values: 1x20}
      - {series: 'syndic_relay_site_state{job="syndic-relay-fleet",instance="a",state="down"}', values: 0x19 1}
      - {series: 'syndic_relay_site_state{job="syndic-relay-fleet",instance="b",state="down"}', values: 1x20}
      - {series: 'syndic_relay_site_state{job="syndic-relay-fleet",instance="c",state="unheard"}', values: 1x20}
      - {series: 'syndic_relay_site_state{job="syndic-relay-fleet",instance="e",site="s",state="degraded"}', values: 1x20}
      - {series: 'syndic_relay_site_state{job="syndic-relay-fleet",instance="f",site="s",state="degraded"}', values: 1x20}
      - {series: 'syndic_relay_site_refused_minions{job="syndic-relay-fleet",instance="a"}', values: 0x20}
      - {series: 'syndic_relay_site_refused_minions{job="syndic-relay-fleet",instance="d"}', values: 3x20}
    promql_expr_test:
      - expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SyndicSiteDown",instance="b"}', value: 1}
          - {labels: '{alertname="SyndicSiteDegraded"}', value: 1}
          - {labels: '{alertname="SyndicSiteUnheard",instance="c"}', value: 1}
          - {labels: '{alertname="SyndicSiteMinionsRefused",instance="d"}', value: 1}

  - name: a master that is away raises one alert, not one for each site
    interval: 1m
    input_series:
      - {series: 'syndic_relay_fleet_connected{job="syndic-relay-fleet",instance="top"}', values: 0x20}
      - {series: 'syndic_relay_site_state{job="syndic-relay-fleet",instance="b",state="down"}', values: 1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SyndicFleetBlind",instance="top"}', value: 1}
