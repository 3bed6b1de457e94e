# Laid over compose.yaml by `make up`. Its own name keeps its volumes apart from a real deployment's.
name: datasphere-sandbox

services:
  backend:
    environment: !override
      DSP_MOCK_MODE: "true"
    secrets: !reset []
    volumes:
      - ./sandbox/policy:/etc/datasphere/policy:ro
