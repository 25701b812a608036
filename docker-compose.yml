# Cuadre on one host. It needs a .env file with four secrets: see docs/deployment.md.
name: cuadre

x-cuadre: &cuadre
  build: { context: ., target: service }
  # Any other setting in .env reaches Cuadre too.
  env_file: [{ path: .env, required: false }]
  environment:
    CUADRE_URL: ${CUADRE_URL:-http://127.0.0.1:${CUADRE_PORT:-8000}}
    CUADRE_SECRET_KEY: ${CUADRE_SECRET_KEY:?set it in .env}
    CUADRE_ENCRYPTION_KEYS: ${CUADRE_ENCRYPTION_KEYS:?set it in .env}
    DATABASE_URL: postgres://cuadre:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/cuadre
    REDIS_URL: redis://default:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
  # The init passes SIGTERM to the parent alone, which lets calls in flight finish.
  init: true
  stop_grace_period: 40s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

x-served: &served
  test: [CMD, cuadre, check_workers, --lane, upkeep]
  interval: 60s
  timeout: 20s
  start_period: 60s

services:
  postgres:
    image: postgres:17
    command: >-
      postgres -c max_connections=200 -c shared_buffers=256MB -c random_page_cost=1.1
      -c max_wal_size=8GB -c checkpoint_timeout=10min -c wal_compression=on
      -c autovacuum_naptime=15s -c autovacuum_vacuum_scale_factor=0.05
    environment:
      POSTGRES_USER: cuadre
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      POSTGRES_INITDB_ARGS: --data-checksums
    volumes: ["postgres:/var/lib/postgresql/data"]
    shm_size: 256mb
    stop_grace_period: 60s
    restart: unless-stopped
    healthcheck:
      # Over TCP, since the image's first, temporary server answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=cuadre]
      interval: 5s
      start_period: 60s

  # It carries only wake-ups, so it saves nothing.
  redis:
    image: redis:7
    user: redis
    # It keeps the high-water mark, by which a restore of the database is noticed, through its own restart.
    command: [sh, -c, 'exec redis-server --save "" --appendonly yes --requirepass "$$REDISCLI_AUTH"']
    volumes: ["redis:/data"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

  migrate:
    <<: *cuadre
    command: [migrate, --no-input]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }

  web:
    <<: *cuadre
    command: [web, --host, 0.0.0.0]
    # On loopback, for a TLS proxy on this host.
    ports: ["127.0.0.1:${CUADRE_PORT:-8000}:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/readyz', timeout=5)"]
      interval: 10s
      start_period: 30s

  calls:
    <<: *cuadre
    command: [worker, --lane, calls]
    healthcheck: { <<: *served, test: [CMD, cuadre, check_workers, --lane, calls] }

  receipts:
    <<: *cuadre
    command: [worker, --lane, receipts]
    healthcheck: { <<: *served, test: [CMD, cuadre, check_workers, --lane, receipts] }

  effects:
    <<: *cuadre
    command: [worker, --lane, effects]
    healthcheck: { <<: *served, test: [CMD, cuadre, check_workers, --lane, effects] }

  imports:
    <<: *cuadre
    command: [worker, --lane, imports]
    healthcheck: { <<: *served, test: [CMD, cuadre, check_workers, --lane, imports] }

  # Timed tasks run only while both of these work, so they have the same check.
  upkeep:
    <<: *cuadre
    command: [worker, --lane, upkeep]
    healthcheck: *served

  beat:
    <<: *cuadre
    command: [beat]
    healthcheck: *served

  # The demo, on its own throwaway data. The sandbox listens only on loopback, hence the host's network.
  sandbox:
    profiles: [sandbox]
    build: { context: ., target: sandbox }
    command: [demo, --port, "8100"]
    network_mode: host
    init: true
    stop_grace_period: 40s
    healthcheck:
      test: [CMD, test, -e, .local/demo.env]
      interval: 5s
      start_period: 120s

volumes:
  postgres:
  redis:
