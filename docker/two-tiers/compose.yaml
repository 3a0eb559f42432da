# top <- site <- web1
services:
  seed:
    extends: {file: ../services.yaml, service: built-seed}
    environment:
      # Each line: the volume of a key, its id, and its masters.
      SEED: |
        site-relay site top
        web1 web1 site
    volumes:
      - top-keys:/keys/top
      - site-keys:/keys/site
      - site-minions:/keys/site/master/minions
      - site-relay-keys:/keys/site-relay
      - web1-keys:/keys/web1

  top:
    extends: {file: ../services.yaml, service: top-master}
    depends_on:
      seed: {condition: service_completed_successfully}
    networks: [top]
    volumes:
      - top-keys:/etc/salt/pki
      - top-config:/etc/salt
      - top-sockets:/run/salt

  site:
    extends: {file: ../services.yaml, service: host}
    depends_on:
      seed: {condition: service_completed_successfully}
    networks: [top, site]
    ports: ["127.0.0.1:${SITE_PORT:-9450}:9451"]

  site-master:
    extends: {file: ../services.yaml, service: lower-master}
    depends_on:
      seed: {condition: service_completed_successfully}
    network_mode: service:site
    environment:
      MASTER_CONF_UPPER: "syndic_master: top"
      MINION_CONF_ID: "id: site"
    volumes:
      - site-config:/etc/salt
      - site-keys:/etc/salt/pki
      - site-minions:/etc/salt/pki/master/minions
      - site-sockets:/run/salt
      - site-cache:/var/cache/salt

  site-relay:
    extends: {file: ../services.yaml, service: built-relay}
    profiles: [relay]
    network_mode: service:site
    volumes:
      - site-config:/etc/salt:ro
      - site-sockets:/run/salt:ro
      - site-cache:/var/cache/salt:ro
      - site-relay-keys:/etc/salt/pki
      - site-minions:/etc/salt/pki/master/minions:ro
      - site-relay-spool:/var/spool/syndic-relay
    depends_on:
      top: {condition: service_healthy}
      site-master: {condition: service_healthy}

  web1:
    extends: {file: ../services.yaml, service: minion}
    networks: [site]
    environment:
      MINION_CONF_ID: "{id: web1, master: site}"
    volumes: ["web1-keys:/etc/salt/pki"]
    depends_on:
      site-master: {condition: service_healthy}

  # The stock syndic, under the relay's id and key.
  syndic:
    extends: {file: ../services.yaml, service: salt}
    profiles: [stock]
    command: [salt-syndic]
    network_mode: service:site
    volumes:
      - site-config:/etc/salt
      - site-sockets:/run/salt
      - site-cache:/var/cache/salt
      - site-relay-keys:/etc/salt/pki
    healthcheck:
      test: [CMD, test, -s, /etc/salt/pki/minion/syndic_master.pub]
      interval: 2s
      start_period: 10m
    depends_on:
      top: {condition: service_healthy}
      site-master: {condition: service_healthy}

  top-tap:
    extends: {file: ../services.yaml, service: tap}
    profiles: [tools]
    volumes: ["top-config:/etc/salt:ro", "top-sockets:/run/salt:ro"]

  site-tap:
    extends: {file: ../services.yaml, service: tap}
    profiles: [tools]
    volumes: ["site-config:/etc/salt:ro", "site-sockets:/run/salt:ro"]

networks:
  top:
  site:

volumes:
  top-keys:
  top-config:
  top-sockets:
  site-config:
  site-keys:
  site-minions:
  site-sockets:
  site-cache:
  site-relay-keys:
  site-relay-spool:
  web1-keys:
