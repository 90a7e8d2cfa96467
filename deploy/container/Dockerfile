# Build from the top of the repository: docker build -f deploy/container/Dockerfile -t bitfleet .
FROM python:3.12-slim AS build
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY bitfleet /source/bitfleet
COPY console /source/console
COPY edge /source/edge
COPY examples /source/examples
COPY firmware_sim /source/firmware_sim
COPY gateway /source/gateway
RUN python -m venv /opt/bitfleet && /opt/bitfleet/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.12-slim
COPY --from=build /opt/bitfleet /opt/bitfleet
COPY deploy/container/health.py /opt/bitfleet/
RUN useradd --system --uid 10001 --groups dialout bitfleet && install -d -o bitfleet /var/lib/bitfleet
ENV PATH=/opt/bitfleet/bin:$PATH STATE_DIRECTORY=/var/lib/bitfleet NUMBA_CACHE_DIR=/var/lib/bitfleet/kernels
USER bitfleet
VOLUME /var/lib/bitfleet
HEALTHCHECK --start-period=5m CMD ["python", "/opt/bitfleet/health.py", "/etc/bitfleet/gateway.toml"]
ENTRYPOINT ["bitfleet"]
CMD ["gateway", "--config", "/etc/bitfleet/gateway.toml"]
