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
  # This one runs before all others of its image, and ends. It alone sees every key.
  built-seed:
    extends: {service: salt}
    command: [seed-keys]
    restart: "no"
    user: root
    cap_add: [CHOWN, DAC_OVERRIDE]
    network_mode: none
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
          admin_listen: 127.0.0.1:9450
          spool_dir: /var/spool/syndic-relay
      MINION_CONF_COMMON: |
        master: 127.0.0.1
        include: /etc/salt/pki/fingers.conf
        user: salt
        enable_fqdns_grains: False

  # Holds the addresses that a lower master and its relay share, so either can restart alone.
  # It also hands the relay's page to the Docker host, on port 9451.
  host:
    extends: {service: salt}
    command: [share-page]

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
        include: /etc/salt/pki/fingers.conf
        master_tries: -1
        enable_fqdns_grains: False
    healthcheck:
      test: [CMD, test, -s, /etc/salt/pki/minion/minion_master.pub]
      interval: 2s
      timeout: 15s
      start_period: 10m
