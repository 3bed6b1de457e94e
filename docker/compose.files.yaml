# Laid over compose.yaml: the folder of exports in MCP_FILES as the environment FILES, with no tenant and no secret.
services:
  backend:
    environment: !override
      DSP_FILES_DIR: /etc/datasphere/files
    secrets: !reset []
    volumes:
      - ${MCP_FILES:?Set MCP_FILES to the folder of exports}:/etc/datasphere/files:ro
