include:
  - syndic-relay.site
