# For the top master's host: installs the extension, turns its engine on, and restarts the master.
{%- from 'syndic-relay/map.jinja' import relay, download with context %}
{%- set wheel = (relay.downloads ~ '/' ~ relay.wheel) | quote %}
{%- set main_file = relay.config_dir ~ '/master' %}

{{ download('syndic-relay-wheel', relay.wheel) }}

syndic-relay-extension:
  cmd.run:
    - name: {{ '%s install --no-deps --no-index --force-reinstall %s && touch %s.installed'
               | format(relay.extension.pip, wheel, wheel) | json }}
    - unless: {{ 'test %s.installed -nt %s && %s show -q saltext-syndic-relay'
                 | format(wheel, wheel, relay.extension.pip) | json }}
    - require:
      - file: syndic-relay-wheel

syndic-relay-engine:
{%- if salt['file.search'](main_file, '^engines:', ignore_if_missing=True) %}
  test.fail_without_changes:
    - comment: {{ ('A file in master.d would hide the engines that %s has. Move them into a file there.'
                   | format(main_file)) | json }}
{%- else %}
  file.serialize:
    - name: {{ (main_file ~ '.d/syndic-relay-engine.conf') | json }}
    - serializer: yaml
    - dataset: {{ {'engines': [{'syndic_relay': relay.extension.engine}]} | json }}
    - mode: '0644'
    - makedirs: True
    - require:
      - cmd: syndic-relay-extension
{%- endif %}

syndic-relay-master:
  service.running:
    - name: {{ relay.extension.master_service | json }}
    - watch:
      - cmd: syndic-relay-extension
      - syndic-relay-engine
