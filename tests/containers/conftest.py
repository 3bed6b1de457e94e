import os

# They need images and an engine. `make test-containers` builds the first and names the second.
collect_ignore_glob = [] if os.environ.get("TEST_CONTAINERS") else ["*"]
