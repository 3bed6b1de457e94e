# Holds SAP's CLI, which SAP's licence bars passing on. Build this image yourself, and never publish it.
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

FROM python AS node
RUN apt-get update && apt-get install -y --no-install-recommends nodejs && rm -rf /var/lib/apt/lists/*

FROM node AS cli
RUN apt-get update && apt-get install -y --no-install-recommends npm
WORKDIR /opt/sap-cli
COPY sap_backend/sap/cli/package.json sap_backend/sap/cli/package-lock.json ./
RUN npm ci --ignore-scripts --no-audit --no-fund --loglevel=error

FROM node
# For `since` as a revision in FILES. The mounted clone belongs to another user, and git only reads it.
RUN apt-get update && apt-get install -y --no-install-recommends git && rm -rf /var/lib/apt/lists/* \
 && git config --system safe.directory /etc/datasphere/files
RUN install -d -o 10001 -g 10000 -m 0700 /var/lib/datasphere
COPY --from=cli /opt/sap-cli/node_modules /opt/sap-cli/node_modules
COPY --from=dependencies /opt/venv /opt/venv
# The code comes last, so that a change to it rebuilds little.
COPY pyproject.toml docker/install.py /opt/app/
COPY proto/datasphere_api /opt/app/datasphere_api
COPY sap_backend /opt/app/sap_backend
RUN python /opt/app/install.py datasphere-backend
ENV DSP_CLI_ENTRY=/opt/sap-cli/node_modules/@sap/datasphere-cli/terminal.js \
    DSP_LISTEN=unix:/run/datasphere/backend.sock \
    DSP_POLICY_FILE=/etc/datasphere/policy/policy.yaml \
    DSP_STATE_DIR=/var/lib/datasphere
USER 10001:10000
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s \
  CMD ["python", "-m", "sap_backend.probe", "unix:/run/datasphere/backend.sock"]
ENTRYPOINT ["tini", "--"]
CMD ["datasphere-backend", "serve"]
