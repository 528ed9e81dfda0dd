# Run ./setup first. docs/installation.md has the steps.
name: qaplatform

x-confined: &confined
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

x-environment: &environment
  DATABASE_URL_FILE: /run/secrets/database_url
  QAPLATFORM_BROKER_URL_FILE: /run/secrets/broker_url
  QAPLATFORM_BEHIND_TLS: "1"
  QAPLATFORM_PULSE_FILE: /tmp/pulse

x-platform: &platform
  <<: *confined
  image: qaplatform
  pull_policy: never
  env_file: .env
  environment: *environment
  secrets: [database_url, broker_url]
  volumes: ["data:/data"]
  depends_on:
    upgrade: {condition: service_completed_successfully}
    valkey: {condition: service_healthy}
  healthcheck: &pulse
    test: ["CMD-SHELL", "find /tmp/pulse -mmin -1 | grep -q ."]
    interval: 30s
    timeout: 20s
    start_period: 2m

services:
  # The only holder of the owner's password. It backs up, migrates and ends.
  upgrade:
    <<: *platform
    build: {context: .., dockerfile: docker/Dockerfile}
    command: [upgrade]
    restart: "no"
    environment:
      <<: *environment
      DATABASE_OWNER_URL_FILE: /run/secrets/database_owner_url
    secrets: [database_url, database_owner_url, broker_url]
    volumes: ["data:/data", "${BACKUP_FOLDER:-backups}:/backups"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck: {disable: true}

  site:
    <<: *platform
    command: [run, site, "--bind=0.0.0.0:8000"]
    volumes: ["data:/data", "./secrets/ldap:/ldap:ro"]
    healthcheck:
      <<: *pulse
      test: ["CMD", "python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1:8000'); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]

  scheduler:
    <<: *platform
    command: [run, scheduler]

  intake-worker:
    <<: *platform
    command: [run, intake, "--processes=2"]
    volumes:
      - data:/data
      - ${LOG_FOLDER:?Run ./setup first}:/logs:ro,rslave

  cpu-worker:
    <<: *platform
    command: [run, cpu]
    volumes: ["data:/data", "${BACKUP_FOLDER:-backups}:/backups"]

  dose-worker:
    <<: *platform
    command: [run, dose]
    cpu_shares: 128 # of the usual 1024, so that findings and predictions go first

  ml-worker:
    <<: *platform
    command: [run, ml]

  gpu-worker:
    <<: *platform
    command: [run, ml]
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  dicom:
    <<: *platform
    command: [receive_dicom]
    ports: ["11112:11112"]
    healthcheck:
      <<: *pulse
      test: ["CMD", "qaplatform", "receive_dicom", "--check"]
      interval: 2m

  proxy:
    <<: *confined
    image: caddy:2
    user: "10001"
    cap_add: [NET_BIND_SERVICE] # the image's program is marked with it, and will not start without
    command: [caddy, run, "--config=/etc/caddy/Caddyfile", "--adapter=caddyfile"]
    environment: {XDG_CONFIG_HOME: /tmp/caddy, XDG_DATA_HOME: /tmp/caddy}
    ports: ["443:8443"]
    secrets: [tls_certificate, tls_key]
    volumes: ["./Caddyfile:/etc/caddy/Caddyfile:ro"]
    depends_on: [site]
    healthcheck:
      <<: *pulse
      test: ["CMD", "wget", "-q", "-O", "/dev/null", "http://127.0.0.1:8081/"]

  postgres:
    <<: *confined
    image: postgres:17
    user: postgres
    command:
      - postgres
      - --max_connections=200
      - --shared_buffers=1GB
      - --work_mem=32MB
      - --random_page_cost=1.1
      - --jit=off
      - --tcp_keepalives_idle=60 # so that a host which vanishes gives up its jobs
      - --log_min_error_statement=panic # statements and details can hold patient identifiers
      - --log_error_verbosity=terse
    environment:
      POSTGRES_PASSWORD_FILE: /run/secrets/postgres_password
      POSTGRES_INITDB_ARGS: --data-checksums --encoding=UTF8 --locale=C --lc-ctype=C.UTF-8
    secrets: [postgres_password, owner_password, app_password]
    shm_size: 1gb
    stop_grace_period: 2m
    volumes: ["database:/var/lib/postgresql/data", "./roles.sql:/docker-entrypoint-initdb.d/roles.sql:ro"]
    healthcheck:
      <<: *pulse
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=postgres"]
      interval: 5s

  # It keeps nothing: jobs are rows in PostgreSQL, and a lost message is sent again.
  valkey:
    <<: *confined
    image: valkey/valkey:8
    user: valkey
    command: [valkey-server, /run/secrets/valkey.conf]
    secrets: [valkey.conf, broker_url]
    healthcheck:
      <<: *pulse
      test: ["CMD-SHELL", "valkey-cli --no-auth-warning -u $$(cat /run/secrets/broker_url) ping | grep -q PONG"]
      interval: 5s

volumes:
  backups:
  data:
  database:

secrets:
  app_password: {file: secrets/app_password}
  broker_url: {file: secrets/broker_url}
  database_owner_url: {file: secrets/database_owner_url}
  database_url: {file: secrets/database_url}
  owner_password: {file: secrets/owner_password}
  postgres_password: {file: secrets/postgres_password}
  tls_certificate: {file: secrets/tls_certificate}
  tls_key: {file: secrets/tls_key}
  valkey.conf: {file: secrets/valkey.conf}
