# top-a, top-b <- east <- web1
# top-a, top-b <- west <- web2
services:
  seed:
    extends: {file: ../services.yaml, service: built-seed}
    environment:
      # Each line: the volume of a key, its id, and its masters.
      SEED: |
        east-relay east top-a top-b
        web1 web1 east
        west-relay west top-a top-b
        web2 web2 west
    volumes:
      - top-a-keys:/keys/top-a
      - top-b-keys:/keys/top-b
      - east-keys:/keys/east
      - east-minions:/keys/east/master/minions
      - west-keys:/keys/west
      - west-minions:/keys/west/master/minions
      - east-relay-keys:/keys/east-relay
      - web1-keys:/keys/web1
      - west-relay-keys:/keys/west-relay
      - web2-keys:/keys/web2

  top-a:
    extends: {file: ../services.yaml, service: top-master}
    depends_on:
      seed: {condition: service_completed_successfully}
    networks: [top]
    volumes: ["top-a-keys:/etc/salt/pki"]

  top-b:
    extends: {file: ../services.yaml, service: top-master}
    depends_on:
      seed: {condition: service_completed_successfully}
    networks: [top]
    volumes: ["top-b-keys:/etc/salt/pki"]

  east:
    extends: {file: ../services.yaml, service: host}
    depends_on:
      seed: {condition: service_completed_successfully}
    networks: [top, east]
    ports: ["127.0.0.1:${EAST_PORT:-9450}:9451"]

  east-master:
    extends: {file: ../services.yaml, service: lower-master}
    depends_on:
      seed: {condition: service_completed_successfully}
    network_mode: service:east
    environment:
      MASTER_CONF_UPPER: "syndic_master: [top-a, top-b]"
      MINION_CONF_ID: "id: east"
    volumes:
      - east-config:/etc/salt
      - east-keys:/etc/salt/pki
      - east-minions:/etc/salt/pki/master/minions
      - east-sockets:/run/salt
      - east-cache:/var/cache/salt

  east-relay:
    extends: {file: ../services.yaml, service: built-relay}
    network_mode: service:east
    volumes:
      - east-config:/etc/salt:ro
      - east-sockets:/run/salt:ro
      - east-cache:/var/cache/salt:ro
      - east-relay-keys:/etc/salt/pki
      - east-minions:/etc/salt/pki/master/minions:ro
      - east-relay-spool:/var/spool/syndic-relay
    depends_on:
      top-a: {condition: service_healthy}
      top-b: {condition: service_healthy}
      east-master: {condition: service_healthy}

  web1:
    extends: {file: ../services.yaml, service: minion}
    networks: [east]
    environment:
      MINION_CONF_ID: "{id: web1, master: east}"
    volumes: ["web1-keys:/etc/salt/pki"]
    depends_on:
      east-master: {condition: service_healthy}

  west:
    extends: {file: ../services.yaml, service: host}
    depends_on:
      seed: {condition: service_completed_successfully}
    networks: [top, west]
    ports: ["127.0.0.1:${WEST_PORT:-9451}:9451"]

  west-master:
    extends: {file: ../services.yaml, service: lower-master}
    depends_on:
      seed: {condition: service_completed_successfully}
    network_mode: service:west
    environment:
      MASTER_CONF_UPPER: "syndic_master: [top-a, top-b]"
      MINION_CONF_ID: "id: west"
    volumes:
      - west-config:/etc/salt
      - west-keys:/etc/salt/pki
      - west-minions:/etc/salt/pki/master/minions
      - west-sockets:/run/salt
      - west-cache:/var/cache/salt

  west-relay:
    extends: {file: ../services.yaml, service: relay}
    network_mode: service:west
    volumes:
      - west-config:/etc/salt:ro
      - west-sockets:/run/salt:ro
      - west-cache:/var/cache/salt:ro
      - west-relay-keys:/etc/salt/pki
      - west-minions:/etc/salt/pki/master/minions:ro
      - west-relay-spool:/var/spool/syndic-relay
    depends_on:
      top-a: {condition: service_healthy}
      top-b: {condition: service_healthy}
      west-master: {condition: service_healthy}

  web2:
    extends: {file: ../services.yaml, service: minion}
    networks: [west]
    environment:
      MINION_CONF_ID: "{id: web2, master: west}"
    volumes: ["web2-keys:/etc/salt/pki"]
    depends_on:
      west-master: {condition: service_healthy}

networks:
  top:
  east:
  west:

volumes:
  top-a-keys:
  top-b-keys:
  east-config:
  east-keys:
  east-minions:
  east-sockets:
  east-cache:
  east-relay-keys:
  east-relay-spool:
  web1-keys:
  west-config:
  west-keys:
  west-minions:
  west-sockets:
  west-cache:
  west-relay-keys:
  west-relay-spool:
  web2-keys:
