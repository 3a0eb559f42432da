# `state.apply` of one state does not bring the formula's own module to the minion by itself.
syndic-relay-modules:
  module.run:
    - saltutil.sync_states: []
    - reload_modules: True
    - unless:
      - fun: sys.list_state_modules
        args: [syndic_relay]
