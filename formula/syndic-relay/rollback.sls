# For the minion on a lower master's host: puts salt-syndic back. The package and the settings stay.
{%- from 'syndic-relay/map.jinja' import relay with context %}

include:
  - syndic-relay.modules

syndic-relay-rollback:
  syndic_relay.in_charge:
    - name: salt-syndic
    - config_dir: {{ relay.config_dir | json }}
    - ready_timeout: {{ relay.ready_timeout }}
    - require:
      - module: syndic-relay-modules
