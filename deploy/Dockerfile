# `make image` builds this. For two platforms, from the repository's root:
#   docker buildx build -f deploy/Dockerfile --platform linux/amd64,linux/arm64 -t volward:0.4.0 .
FROM python:3.11-slim-bookworm AS build
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY operator /src/operator
# python-hcl2 stores its compiled grammar at the first parse, which a read-only image cannot do.
RUN python -m venv /opt/volward \
 && /opt/volward/bin/pip install --no-cache-dir -c /src/constraints.txt /src \
 && /opt/volward/bin/python -c "import hcl2; hcl2.loads('a = 1')" \
 && chmod -R a+rX /opt/volward

FROM python:3.11-slim-bookworm
# rsync and stunnel are for copy jobs, which run this image as root.
RUN apt-get update \
 && apt-get install -y --no-install-recommends git openssh-client rsync stunnel4 tini \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/volward /opt/volward
ENV PATH=/opt/volward/bin:$PATH VOLWARD_CACHE_DIR=/tmp/volward
USER 65534:65534
EXPOSE 9464
# tini collects the processes that git leaves behind.
ENTRYPOINT ["tini", "--", "volward"]
CMD ["--help"]
