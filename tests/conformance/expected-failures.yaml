# These four checks call the suite's own fixture tools, such as test_missing_capability, which we do not have.
server:
  - server-stateless:sep-2575-server-rejects-undeclared-capability
  - server-stateless:sep-2575-missing-capability-http-400
  - server-stateless:sep-2575-http-server-no-independent-requests-on-stream
  - server-stateless:sep-2575-server-no-log-without-loglevel
  # A warning that the server gives no session id. It keeps no sessions, so that frontends can scale out.
  - server-sse-multiple-streams:server-sse-multiple-streams-session
