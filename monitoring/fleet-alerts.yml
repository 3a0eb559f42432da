# Prometheus alert rules for `syndic-relay fleet`, scraped by a job named syndic-relay-fleet with honor_labels.
# Load alerts.yml beside them: its rules then hold for each site that is up.
groups:
  - name: syndic-relay-fleet
    rules:
      - alert: SyndicFleetBlind
        expr: up{job="syndic-relay-fleet"} == 0 or syndic_relay_fleet_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} hears no site. Check that syndic-relay fleet and the master run."

      - alert: SyndicSiteDown
        # While the master is away every site falls silent, and SyndicFleetBlind says so once.
        expr: syndic_relay_site_state{state="down"} == 1 and on (job) syndic_relay_fleet_connected == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The site {{ $labels.site }} sends no heartbeat, and gets no jobs. Check its relay and its link."

      - alert: SyndicSiteDegraded
        expr: max by (job, site) (syndic_relay_site_state{state="degraded"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The site {{ $labels.site }} has lost one of its relays or masters, and runs on the others."

      - alert: SyndicSiteUnheard
        expr: syndic_relay_site_state{state="unheard"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} has never been heard. It runs salt-syndic, has no heartbeat, or is dead."

      - alert: SyndicSiteMinionsRefused
        expr: syndic_relay_site_refused_minions > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} minions of {{ $labels.site }} are not enrolled. salt-run syndic_relay.sites says why."
