name: tillbook

services:
  tillbook:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      TILLBOOK_DATABASE: postgresql://tillbook@postgres/tillbook
      TILLBOOK_ADMIN_TOKEN: ${TILLBOOK_ADMIN_TOKEN:?make one with openssl rand -hex 32}
      PGPASSWORD: ${POSTGRES_PASSWORD:?make one with openssl rand -hex 32}
    ports:
      - 127.0.0.1:8400:8400
    volumes:
      - tillbook:/var/lib/tillbook
    depends_on:
      postgres:
        condition: service_healthy
    restart: unless-stopped
    # Requests under way get 60 seconds, and an x402 settle that began in them up to 150 more.
    stop_grace_period: 210s

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: tillbook
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?make one with openssl rand -hex 32}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the image's first start runs a passing server on the socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tillbook]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  tillbook:
  postgres:
