# For the minion on a lower master's host: puts the relay in the place of salt-syndic.
{%- from 'syndic-relay/map.jinja' import relay, download with context %}

include:
  - syndic-relay.modules

{{ download('syndic-relay-download', relay.package) }}

syndic-relay-package:
  pkg.installed:
    - sources:
      - syndic-relay: {{ (relay.downloads ~ '/' ~ relay.package) | json }}
    # The package is not signed. SHA256SUMS has vouched for it.
    - skip_verify: True
    - require:
      - file: syndic-relay-download

syndic-relay-settings:
{%- if relay.settings %}
  file.serialize:
    - serializer: yaml
    - dataset: {{ {'syndic_relay': relay.settings} | json }}
    - mode: '0644'
    - makedirs: True
{%- else %}
  file.absent:
{%- endif %}
    - name: {{ (relay.config_dir ~ '/master.d/syndic-relay-formula.conf') | json }}

syndic-relay-switch:
  syndic_relay.in_charge:
    - name: syndic-relay
    - config_dir: {{ relay.config_dir | json }}
    - ready_timeout: {{ relay.ready_timeout }}
    - require:
      - module: syndic-relay-modules
      - pkg: syndic-relay-package
    - watch:
      - file: syndic-relay-settings
