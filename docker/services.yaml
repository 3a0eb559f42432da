# The parts that every topology is made of. Not a topology itself.
services:
  salt:
    image: syndic-relay-salt:${SALT_VERSION:-3006.30}
    init: true
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: [no-new-privileges]

  master:
    extends: {service: salt}
    command: [salt-master]
    environment:
      MASTER_CONF_COMMON: |
        user: salt
        pidfile: /tmp/master.pid
        order_masters: True
        auto_accept: True
        worker_threads: 3
        enable_fqdns_grains: False
    healthcheck:
      test: [CMD, ping-master]
      interval: 4s
      timeout: 60s
      start_period: 10m

  top-master:
    extends: {service: master}
    environment:
      MASTER_CONF_EXTENSION: |
        engines:
          - syndic_relay:
              sites: ['*']

  # A topology extends each `built-` service once, so that no image is built twice at a time.
  built-top-master:
    extends: {service: top-master}
    build:
      context: ..
      dockerfile: docker/salt/Dockerfile
      args: [PYTHON_IMAGE, SALT_VERSION]

  lower-master:
    extends: {service: master}
    environment:
      MASTER_CONF_SYNDIC: |
        syndic_pidfile: /tmp/syndic.pid
        syndic_log_file: /dev/null
        syndic_relay:
          admin_listen: 0.0.0.0:9450
          spool_dir: /var/spool/syndic-relay
      MINION_CONF_COMMON: |
        master: 127.0.0.1
        user: salt
        enable_fqdns_grains: False

  # Holds the addresses that a lower master and its relay share, so either can restart alone.
  host:
    extends: {service: salt}
    command: [sleep, infinity]

  relay:
    image: ${RELAY_IMAGE:-syndic-relay:local}
    command: [--log-level, info]
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    healthcheck: {start_period: 10m}
    # Longer than `drain_timeout` and the 15 s for the last answers.
    stop_grace_period: 30s

  built-relay:
    extends: {service: relay}
    build: &relay-build
      context: ..
      dockerfile: docker/relay/Dockerfile
      args: [RUST_IMAGE]

  tap:
    image: ${RELAY_IMAGE:-syndic-relay:local}
    build: *relay-build
    command: [tap, --json]
    init: true
    network_mode: none
    healthcheck: {disable: true}

  minion:
    extends: {service: salt}
    command: [salt-minion]
    environment:
      MINION_CONF_COMMON: |
        user: salt
        pidfile: /tmp/minion.pid
        master_tries: -1
        enable_fqdns_grains: False
    healthcheck:
      test: [CMD, test, -s, /etc/salt/pki/minion/minion_master.pub]
      interval: 2s
      timeout: 15s
      start_period: 10m
