# Two gateways and ZooKeeper on one machine. See docs/install.md.
# Untested: this has never been run by a Docker engine.
name: cubegate

x-gateway: &gateway
  build:
    context: ../..
    dockerfile: bin/dist/Dockerfile
  environment:
    SHARED: /srv/cubegate
    SETTINGS: |
      frontend.bind.host = 0.0.0.0
      warehouse = /srv/cubegate/warehouse
      secret.file = /srv/cubegate/secret
      authentication = FILE
      authentication.file = /srv/cubegate/users.json
      server.administrators = admin
      ha.addresses = zookeeper:2181
      ha.zookeeper.auth.type = DIGEST
  # The first gateway to start makes the secrets. The settings go into the home folder, where ctl and user find them too.
  entrypoint:
    - sh
    - -euc
    - |
      umask 077
      for secret in "$$SHARED/secret" "$$SHARED/zookeeper-password"; do
        flock "$$SHARED" sh -c '[ -s "$$0" ] || head -c 32 /dev/urandom | base64 >"$$0"' "$$secret"
      done
      printf '%s\n' "$$SETTINGS" "ha.zookeeper.auth.digest = cubegate:$$(cat "$$SHARED/zookeeper-password")" \
        >"$$CUBEGATE_HOME/cubegate-defaults.conf"
      exec cubegate "$$@"
    - start
  command: [serve]
  init: true
  restart: on-failure
  # Longer than server.drain.timeout.
  stop_grace_period: 90s
  healthcheck:
    test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/10099"]
    interval: 5s
    start_period: 30s
  depends_on:
    zookeeper:
      condition: service_healthy

# A gateway advertises its host name. There is no TLS, so the ports are published on loopback only.
services:
  gateway1:
    <<: *gateway
    hostname: gateway1
    ports: ["127.0.0.1:10009:10009", "127.0.0.1:10099:10099", "127.0.0.1:3309:3309"]
    volumes: ["home1:/var/lib/cubegate", "shared:/srv/cubegate"]

  gateway2:
    <<: *gateway
    hostname: gateway2
    ports: ["127.0.0.1:10010:10009", "127.0.0.1:10100:10099", "127.0.0.1:3310:3309"]
    volumes: ["home2:/var/lib/cubegate", "shared:/srv/cubegate"]

  zookeeper:
    image: docker.io/library/zookeeper:3.9
    environment:
      ZOO_ADMINSERVER_ENABLED: "false"
    restart: on-failure
    healthcheck:
      test: [CMD, zkServer.sh, status]
      interval: 10s
      start_period: 30s
    volumes: ["zookeeper-data:/data", "zookeeper-log:/datalog"]

volumes:
  shared:
  home1:
  home2:
  zookeeper-data:
  zookeeper-log:
