# A broker, a gateway and, with --profile console, the console. docs/deploy.md says how to make the password files.
name: bitfleet

services:
  mosquitto:
    image: eclipse-mosquitto:2.0
    restart: unless-stopped
    ports:
      - "8883:8883" # for devices; to enable it, uncomment devices.conf and certs below
      - "8884:8884" # for programs on other machines; to enable it, uncomment remote.conf and certs
    volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - ../mosquitto/bitfleet.conf:/etc/mosquitto/conf.d/bitfleet.conf:ro
      - ../mosquitto/bitfleet.acl:/etc/mosquitto/bitfleet.acl:ro
      - ./secrets/bitfleet.passwd:/etc/mosquitto/bitfleet.passwd:ro
      # - ../mosquitto/devices.conf:/etc/mosquitto/conf.d/devices.conf:ro
      # - ../mosquitto/remote.conf:/etc/mosquitto/conf.d/remote.conf:ro
      # - ./secrets/certs:/etc/mosquitto/certs:ro
      - broker:/mosquitto/data

  gateway: &gateway
    build:
      context: ../..
      dockerfile: deploy/container/Dockerfile
    restart: unless-stopped
    # --broker overrides gateway.toml, whose address is the one on a Raspberry Pi.
    command: [gateway, --config, /etc/bitfleet/gateway.toml, --broker, "mqtt://mosquitto:1884"]
    depends_on: [mosquitto]
    read_only: true
    tmpfs: ["/tmp:size=128m,mode=1777"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    volumes:
      - ../gateway.toml:/etc/bitfleet/gateway.toml:ro
      - ./secrets/password:/etc/bitfleet/password:ro
      - ./models:/etc/bitfleet/models:ro
      - gateway:/var/lib/bitfleet # the spool, the copies of replaced models and the compiled kernels

  console:
    <<: *gateway
    profiles: [console]
    command: [console, --config, /etc/bitfleet/console.toml]
    ports: ["127.0.0.1:24884:24884"]
    healthcheck: { disable: true } # the image's is the gateway's
    volumes:
      - ./console.toml:/etc/bitfleet/console.toml:ro
      - ./secrets/console-password:/etc/bitfleet/console-password:ro
      - ./models:/etc/bitfleet/models
      - console:/var/lib/bitfleet

volumes:
  broker:
  console:
  gateway:
