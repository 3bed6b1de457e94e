# The pair on your tenant. docs/deployment.md says how to fill secrets/ and policy/.
name: datasphere

x-confined: &confined
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  pids_limit: 512
  stop_grace_period: 30s # Both services drain for up to 25 s.

x-backend: &backend
  <<: *confined
  image: localhost/datasphere-backend
  mem_limit: 2g
  environment:
    DSP_ENV_FILE: /run/secrets/settings
    DSP_TOKEN_KEY_FILE: /run/secrets/token-key
    # DSP_FILES_DIR: /etc/datasphere/files
    # DSP_PROJECTS_DIR: /etc/datasphere/projects
  secrets: [settings, token-key]
  tmpfs: ["/tmp:size=64m,mode=1777"]
  volumes:
    - socket:/run/datasphere
    - state:/var/lib/datasphere
    # The folder, because an edit replaces the file.
    - ./policy:/etc/datasphere/policy:ro
    # - ./files:/etc/datasphere/files:ro
    # - ./projects:/etc/datasphere/projects:ro

services:
  backend:
    <<: *backend
    restart: unless-stopped
    networks: [tenant]

  frontend:
    <<: *confined
    image: localhost/datasphere-frontend
    restart: unless-stopped
    mem_limit: 512m
    command: [datasphere-mcp, --http, --host, 0.0.0.0, --behind-tls-proxy, "--public-url=${MCP_PUBLIC_URL:-}"]
    depends_on: [backend]
    # Plain HTTP, so on loopback only. Put a TLS proxy in front for other machines.
    ports: ["127.0.0.1:${MCP_PORT:-8000}:8000"]
    networks: [callers]
    volumes:
      - socket:/run/datasphere:ro

  # `docker compose run --rm login`. The browser must reach it on the host's loopback.
  login:
    <<: *backend
    profiles: [login]
    network_mode: host
    entrypoint: [tini, --, datasphere-backend, login, --no-browser]
    healthcheck:
      disable: true

# The two services share no network, only the socket.
networks:
  tenant:
  callers:

volumes:
  socket:
  state:

# Compose mounts these with the owner and mode that they have here, and the backend is another user.
# So the files are readable by all, in a folder that only you can enter.
secrets:
  settings:
    file: secrets/settings.env
  token-key:
    file: secrets/token-key
