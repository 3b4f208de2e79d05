# docker/evaluate.sh sets the variables and runs one of these profiles. No port is published.
name: coach-ext

x-image: &image
  image: coach-ext
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  user: "${HOST_UID:-1000}:${HOST_GID:-1000}"
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-evaluation: &evaluation
  <<: *image
  environment:
    TOWN: "${TOWN:-Town02}"
    DRIVER: "${DRIVER:-/policy}"
  volumes:
    - { type: bind, source: "${POLICY:-./policy}", target: /policy, read_only: true }
    - { type: bind, source: "${RESULTS:-./results}", target: /results }

x-server: &server
  # The evaluation waits for a crashed server to come back, and repeats the episode.
  restart: "on-failure:20"
  networks: [simulation]
  # As CARLA's manual has it. A device reservation alone leaves the container without a Vulkan driver on many hosts.
  runtime: nvidia
  environment:
    NVIDIA_VISIBLE_DEVICES: "${NVIDIA_VISIBLE_DEVICES:-all}"
    NVIDIA_DRIVER_CAPABILITIES: all

services:
  builtin:
    <<: *evaluation
    profiles: [builtin]
    network_mode: none
    entrypoint: [/bin/sh, /usr/local/bin/entrypoint, evaluate]

  carla08:
    <<: *evaluation
    profiles: [carla08]
    networks: [simulation]
    depends_on: [carla08-server]
    entrypoint:
      [/bin/sh, /usr/local/bin/entrypoint, evaluate, --backend, carla08, --host, carla08-server, --timeout, "120"]

  carla08-server:
    <<: *server
    profiles: [carla08]
    image: carlasim/carla:0.8.4
    working_dir: /home/carla
    volumes:
      - { type: bind, source: ./carla08.ini, target: /home/carla/coach.ini, read_only: true }
    command:
      - /bin/bash
      - CarlaUE4.sh
      - "/Game/Maps/${TOWN:-Town02}"
      - -windowed
      - -benchmark
      - -fps=10
      - -carla-settings=coach.ini
      - -world-port=2000

  carla09:
    <<: *evaluation
    profiles: [carla09]
    networks: [simulation]
    depends_on: [carla09-server]
    entrypoint:
      [/bin/sh, /usr/local/bin/entrypoint, evaluate, --backend, carla09, --host, carla09-server, --timeout, "120"]

  carla09-server:
    <<: *server
    profiles: [carla09]
    image: carlasim/carla:0.9.16
    command: [/bin/bash, CarlaUE4.sh, -RenderOffScreen, -nosound, -carla-rpc-port=2000]

  # These two are `carla09` without a GPU: CARLA's client drives the built-in simulator.
  served09:
    <<: *evaluation
    profiles: [served09]
    networks: [simulation]
    depends_on: [served09-server]
    entrypoint:
      [/bin/sh, /usr/local/bin/entrypoint, evaluate, --backend, carla09, --host, served09-server, --timeout, "120"]

  served09-server:
    <<: *image
    profiles: [served09]
    restart: "on-failure:20"
    networks: [simulation]
    command: [serve, --carla, 0.9.16, --town, "${TOWN:-Town02}", --host, 0.0.0.0]

networks:
  simulation:
    internal: true
