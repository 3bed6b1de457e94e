# The MCP server. No stage of this build sees the backend's code, Node or a secret.
ARG BASE=debian:trixie-slim

# The first two stages are the same in both Dockerfiles, so the images share their layers.
FROM ${BASE} AS python
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates python3 tini \
 && rm -rf /var/lib/apt/lists/* \
 && find / -xdev -type f -perm /6000 -exec chmod a-s {} +
# Two users and one group: the frontend may connect to the socket, but not replace it.
RUN groupadd --gid 10000 datasphere \
 && useradd --uid 10001 --gid 10000 --home-dir /nonexistent --shell /usr/sbin/nologin backend \
 && useradd --uid 10002 --gid 10000 --home-dir /nonexistent --shell /usr/sbin/nologin frontend \
 && install -d -o 10001 -g 10000 -m 0750 /run/datasphere
ENV PATH=/opt/venv/bin:/usr/sbin:/usr/bin

FROM python AS dependencies
RUN apt-get update && apt-get install -y --no-install-recommends python3-pip
COPY requirements/runtime.txt /tmp/
RUN /usr/bin/python3 -m venv --without-pip /opt/venv \
 && pip --python /opt/venv/bin/python install --quiet --no-cache-dir --only-binary :all: \
    --require-hashes --no-deps -r /tmp/runtime.txt

FROM python
COPY --from=dependencies /opt/venv /opt/venv
# The code comes last, so that a change to it rebuilds little.
COPY pyproject.toml docker/install.py /opt/app/
COPY proto/datasphere_api /opt/app/datasphere_api
COPY mcp_frontend /opt/app/mcp_frontend
RUN python /opt/app/install.py datasphere-mcp
ENV DSP_BACKEND_ADDRESS=unix:/run/datasphere/backend.sock
USER 10002:10000
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s \
  CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["tini", "--"]
# It starts only once the command also has --tls-cert and --tls-key, or --behind-tls-proxy.
CMD ["datasphere-mcp", "--http", "--host", "0.0.0.0"]
