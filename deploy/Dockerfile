# `make image` builds this. For two platforms, from the repository's root:
#   docker buildx build -f deploy/Dockerfile --platform linux/amd64,linux/arm64 -t volward:0.4.0 .
#
# volward's own code is the top layer, so a node that has an earlier image pulls little.
FROM python:3.11-slim-bookworm AS requirements
COPY pyproject.toml /
RUN python -c "import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)['project']['dependencies'], sep='\n')" \
      < /pyproject.toml > /requirements.txt

FROM python:3.11-slim-bookworm AS libraries
COPY --from=requirements /requirements.txt /
COPY constraints.txt /
# python-hcl2 stores its compiled grammar at the first parse, which a read-only image cannot do.
RUN python -m venv /opt/volward \
 && /opt/volward/bin/pip install --no-cache-dir -c /constraints.txt -r /requirements.txt \
 && /opt/volward/bin/python -c "import hcl2; hcl2.loads('a = 1')" \
 && chmod -R a+rX /opt/volward

FROM libraries AS code
COPY pyproject.toml README.md LICENSE /src/
COPY operator /src/operator
RUN /opt/volward/bin/pip install --no-cache-dir --no-deps --root /code /src \
 && chmod -R a+rX /code

# Debian 12 has restic 0.14, and backups need 0.17.1 or later.
FROM restic/restic:0.18.1 AS restic

FROM python:3.11-slim-bookworm
# rsync, stunnel and restic are for copy and backup jobs, which run this image as root.
RUN apt-get update \
 && apt-get install -y --no-install-recommends git openssh-client rsync stunnel4 tini \
 && rm -rf /var/lib/apt/lists/*
COPY --from=restic /usr/bin/restic /usr/local/bin/restic
COPY --from=libraries /opt/volward /opt/volward
ENV PATH=/opt/volward/bin:$PATH VOLWARD_CACHE_DIR=/tmp/volward
USER 65534:65534
EXPOSE 9464
# tini collects the processes that git leaves behind.
ENTRYPOINT ["tini", "--", "volward"]
CMD ["--help"]
COPY --from=code /code/opt/volward /opt/volward
