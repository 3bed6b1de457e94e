# The container targets of the Makefile. See docs/deployment.md.
ENGINE ?= docker
COMPOSE ?= $(ENGINE) compose
BUILD_FLAGS ?=
COMPOSE_FLAGS ?=
SANDBOX := $(COMPOSE) -f docker/compose.yaml -f docker/compose.sandbox.yaml $(COMPOSE_FLAGS)

# Podman's default image format drops health checks.
export BUILDAH_FORMAT := docker

.PHONY: images up down test-containers

# Named localhost/, so that a stray push or pull reaches no public registry.
images:
	$(ENGINE) build $(BUILD_FLAGS) -f docker/frontend.Dockerfile -t localhost/datasphere-frontend .
	$(ENGINE) build $(BUILD_FLAGS) -f docker/backend.Dockerfile -t localhost/datasphere-backend .

# The backend's user must read the policy, whatever the umask. Only we may read the key.
docker/sandbox/api-key: | .venv/installed
	rm -rf docker/sandbox
	mkdir -p docker/sandbox/policy
	umask 077 && $(BIN)/datasphere-backend api-key sandbox --environment DEV --environment PRD --all-spaces \
		--scope datasphere:inspect --scope datasphere:use \
	  --scope datasphere:inspect --scope datasphere:use --policy docker/sandbox/policy/policy.yaml > $@.new
	chmod -R a+rX docker/sandbox/policy
	mv $@.new $@

# It asks the backend itself, because `up --wait` never ends where podman has no systemd to run health checks.
up: images docker/sandbox/api-key
	$(SANDBOX) up --detach
	@tries=0; until $(SANDBOX) exec -T backend python -m sap_backend.probe unix:/run/datasphere/backend.sock; do \
	  [ $$((tries += 1)) -lt 30 ] || { $(SANDBOX) logs; exit 1; }; sleep 1; done
	@echo "The sandbox is at http://localhost:$${MCP_PORT:-8000}/mcp"
	@echo 'Send the header "Authorization: Bearer KEY", with the key in docker/sandbox/api-key. Or try:'
	@echo '  DSP_API_KEY=$$(cat docker/sandbox/api-key) $(COMPOSE) -p datasphere-sandbox exec -e DSP_API_KEY frontend datasphere-mcp call list_spaces environment=DEV'

down:
	$(SANDBOX) down --volumes

test-containers: images .venv/installed
	TEST_CONTAINERS=true ENGINE='$(ENGINE)' COMPOSE='$(COMPOSE)' $(BIN)/pytest tests/containers
