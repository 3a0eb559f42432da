# top <- site-a <- web1
# top <- site-b <- web1
services:
  seed:
    extends: {file: ../services.yaml, service: built-seed}
    environment:
      # Each line: the volume of a key, its id, and its masters.
      SEED: |
        site-a-relay site-a top
        site-b-relay site-b top
        web1 web1 site
    volumes:
      - top-keys:/keys/top
      - site-keys:/keys/site
      - site-minions:/keys/site/master/minions
      - site-a-relay-keys:/keys/site-a-relay
      - site-b-relay-keys:/keys/site-b-relay
      - web1-keys:/keys/web1

  top:
    extends: {file: ../services.yaml, service: top-master}
    depends_on:
      seed: {condition: service_completed_successfully}
    networks: [top]
    volumes: ["top-keys:/etc/salt/pki"]

  site-a:
    extends: {file: ../services.yaml, service: host}
    depends_on:
      seed: {condition: service_completed_successfully}
    networks: [top, site]
    ports: ["127.0.0.1:${SITE_A_PORT:-9450}:9451"]

  site-a-master:
    extends: {file: ../services.yaml, service: lower-master}
    depends_on:
      seed: {condition: service_completed_successfully}
    network_mode: service:site-a
    environment:
      # In place of the one in services.yaml: Salt does not merge two `syndic_relay` blocks.
      MASTER_CONF_SYNDIC: &syndic |
        syndic_master: top
        syndic_pidfile: /tmp/syndic.pid
        syndic_log_file: /dev/null
        syndic_relay:
          site: fra1
          admin_listen: 127.0.0.1:9450
          spool_dir: /var/spool/syndic-relay
      MINION_CONF_ID: "id: site-a"
    volumes:
      - site-a-config:/etc/salt
      - site-keys:/etc/salt/pki
      - site-minions:/etc/salt/pki/master/minions
      - site-a-sockets:/run/salt
      - site-a-cache:/var/cache/salt

  site-a-relay:
    extends: {file: ../services.yaml, service: built-relay}
    network_mode: service:site-a
    volumes:
      - site-a-config:/etc/salt:ro
      - site-a-sockets:/run/salt:ro
      - site-a-cache:/var/cache/salt:ro
      - site-a-relay-keys:/etc/salt/pki
      - site-minions:/etc/salt/pki/master/minions:ro
      - site-a-relay-spool:/var/spool/syndic-relay
    depends_on:
      top: {condition: service_healthy}
      site-a-master: {condition: service_healthy}

  site-b:
    extends: {file: ../services.yaml, service: host}
    depends_on:
      seed: {condition: service_completed_successfully}
    networks: [top, site]
    ports: ["127.0.0.1:${SITE_B_PORT:-9451}:9451"]

  site-b-master:
    extends: {file: ../services.yaml, service: lower-master}
    depends_on:
      seed: {condition: service_completed_successfully}
    network_mode: service:site-b
    environment:
      MASTER_CONF_SYNDIC: *syndic
      MINION_CONF_ID: "id: site-b"
    volumes:
      - site-b-config:/etc/salt
      - site-keys:/etc/salt/pki
      - site-minions:/etc/salt/pki/master/minions
      - site-b-sockets:/run/salt
      - site-b-cache:/var/cache/salt

  site-b-relay:
    extends: {file: ../services.yaml, service: relay}
    network_mode: service:site-b
    volumes:
      - site-b-config:/etc/salt:ro
      - site-b-sockets:/run/salt:ro
      - site-b-cache:/var/cache/salt:ro
      - site-b-relay-keys:/etc/salt/pki
      - site-minions:/etc/salt/pki/master/minions:ro
      - site-b-relay-spool:/var/spool/syndic-relay
    depends_on:
      top: {condition: service_healthy}
      site-b-master: {condition: service_healthy}

  web1:
    extends: {file: ../services.yaml, service: minion}
    networks: [site]
    environment:
      MINION_CONF_ID: "{id: web1, master: [site-a, site-b]}"
    volumes: ["web1-keys:/etc/salt/pki"]
    depends_on:
      site-b-master: {condition: service_healthy}

networks:
  top:
  site:

volumes:
  top-keys:
  site-keys:
  site-minions:
  site-a-config:
  site-a-sockets:
  site-a-cache:
  site-a-relay-keys:
  site-a-relay-spool:
  site-b-config:
  site-b-sockets:
  site-b-cache:
  site-b-relay-keys:
  site-b-relay-spool:
  web1-keys:
