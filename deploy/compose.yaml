# The service, a Dask cluster, Prometheus and Grafana on one machine. From this folder:
#   SCALECLUST_TOKEN=$(openssl rand -hex 24) DATA=/path/to/data docker compose up --build
# User 10001 must be able to write to DATA.
name: scaleclust

x-role: &role
  image: scaleclust:0.1.0
  pull_policy: never
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  networks: [dask]

services:
  api:
    <<: *role
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: >-
      scaleclust serve --host=0.0.0.0 --state=/var/lib/scaleclust/state --root=data=/data
      --scheduler=tcp://scheduler:8786 --scratch=/var/lib/scaleclust/scratch
    environment:
      SCALECLUST_TOKEN: ${SCALECLUST_TOKEN:?Set a token of 16 characters or more}
    ports: ["127.0.0.1:8780:8780"]
    networks: [dask, default]
    volumes: &data
      - ${DATA:?Name the folder of the data}:/data
      - state:/var/lib/scaleclust

  scheduler:
    <<: *role
    command: dask scheduler --host=0.0.0.0 --no-dashboard

  worker:
    <<: *role
    command: >-
      dask worker tcp://scheduler:8786 --nthreads=1 --memory-limit=2GB --dashboard-address=:8790
      --no-dashboard
    deploy: {replicas: 2}
    volumes: *data

  prometheus:
    image: prom/prometheus:v3.1.0
    networks: [dask, default]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yaml:/etc/prometheus/alerts.yaml:ro

  grafana:
    image: grafana/grafana:11.4.0
    environment: {GF_AUTH_ANONYMOUS_ENABLED: "true", GF_AUTH_BASIC_ENABLED: "false", GF_AUTH_DISABLE_LOGIN_FORM: "true"}
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/scaleclust.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/scaleclust.yaml:ro
      - ./grafana/dashboard.json:/etc/dashboards/scaleclust.json:ro

networks:
  # Dask has no TLS here, so its network leads nowhere else and publishes no port.
  dask: {internal: true}

volumes:
  state:
