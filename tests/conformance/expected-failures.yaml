# These two checks call the suite's own fixture tool, test_missing_capability.
server:
  - server-stateless:sep-2575-server-rejects-undeclared-capability
  - server-stateless:sep-2575-missing-capability-http-400
  # A warning that the server gives no session id. It keeps no sessions, so that frontends can scale out.
  - server-sse-multiple-streams:server-sse-multiple-streams-session
