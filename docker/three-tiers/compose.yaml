# top <- region <- site <- web1
#        region <- db1
services:
  seed:
    extends: {file: ../services.yaml, service: built-seed}
    environment:
      # Each line: the volume of a key, its id, and its masters.
      SEED: |
        region-relay region top
        db1 db1 region
        site-relay site region
        web1 web1 site
    volumes:
      - top-keys:/keys/top
      - region-keys:/keys/region
      - region-minions:/keys/region/master/minions
      - site-keys:/keys/site
      - site-minions:/keys/site/master/minions
      - region-relay-keys:/keys/region-relay
      - db1-keys:/keys/db1
      - site-relay-keys:/keys/site-relay
      - web1-keys:/keys/web1

  top:
    extends: {file: ../services.yaml, service: top-master}
    depends_on:
      seed: {condition: service_completed_successfully}
    networks: [top]
    volumes: ["top-keys:/etc/salt/pki"]

  region:
    extends: {file: ../services.yaml, service: host}
    depends_on:
      seed: {condition: service_completed_successfully}
    networks: [top, region]
    ports: ["127.0.0.1:${REGION_PORT:-9450}:9451"]

  region-master:
    extends: {file: ../services.yaml, service: lower-master}
    depends_on:
      seed: {condition: service_completed_successfully}
    network_mode: service:region
    environment:
      MASTER_CONF_UPPER: "syndic_master: top"
      MINION_CONF_ID: "id: region"
    volumes:
      - region-config:/etc/salt
      - region-keys:/etc/salt/pki
      - region-minions:/etc/salt/pki/master/minions
      - region-sockets:/run/salt
      - region-cache:/var/cache/salt

  region-relay:
    extends: {file: ../services.yaml, service: built-relay}
    network_mode: service:region
    volumes:
      - region-config:/etc/salt:ro
      - region-sockets:/run/salt:ro
      - region-cache:/var/cache/salt:ro
      - region-relay-keys:/etc/salt/pki
      - region-minions:/etc/salt/pki/master/minions:ro
      - region-relay-spool:/var/spool/syndic-relay
    depends_on:
      top: {condition: service_healthy}
      region-master: {condition: service_healthy}

  db1:
    extends: {file: ../services.yaml, service: minion}
    networks: [region]
    environment:
      MINION_CONF_ID: "{id: db1, master: region}"
    volumes: ["db1-keys:/etc/salt/pki"]
    depends_on:
      region-master: {condition: service_healthy}

  site:
    extends: {file: ../services.yaml, service: host}
    depends_on:
      seed: {condition: service_completed_successfully}
    networks: [region, site]
    ports: ["127.0.0.1:${SITE_PORT:-9451}:9451"]

  site-master:
    extends: {file: ../services.yaml, service: lower-master}
    depends_on:
      seed: {condition: service_completed_successfully}
    network_mode: service:site
    environment:
      MASTER_CONF_UPPER: "syndic_master: region"
      MINION_CONF_ID: "id: site"
    volumes:
      - site-config:/etc/salt
      - site-keys:/etc/salt/pki
      - site-minions:/etc/salt/pki/master/minions
      - site-sockets:/run/salt
      - site-cache:/var/cache/salt

  site-relay:
    extends: {file: ../services.yaml, service: relay}
    network_mode: service:site
    volumes:
      - site-config:/etc/salt:ro
      - site-sockets:/run/salt:ro
      - site-cache:/var/cache/salt:ro
      - site-relay-keys:/etc/salt/pki
      - site-minions:/etc/salt/pki/master/minions:ro
      - site-relay-spool:/var/spool/syndic-relay
    depends_on:
      region-relay: {condition: service_healthy}
      site-master: {condition: service_healthy}

  web1:
    extends: {file: ../services.yaml, service: minion}
    networks: [site]
    environment:
      MINION_CONF_ID: "{id: web1, master: site}"
    volumes: ["web1-keys:/etc/salt/pki"]
    depends_on:
      site-master: {condition: service_healthy}

networks:
  top:
  region:
  site:

volumes:
  top-keys:
  region-config:
  region-keys:
  region-minions:
  region-sockets:
  region-cache:
  region-relay-keys:
  region-relay-spool:
  db1-keys:
  site-config:
  site-keys:
  site-minions:
  site-sockets:
  site-cache:
  site-relay-keys:
  site-relay-spool:
  web1-keys:
