"""The tenant's HTTP APIs, one module each."""
