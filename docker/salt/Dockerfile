# Unmodified Salt and the extension, for the masters, the minions and the stock syndic of the example
# topologies. The context is the repository.
ARG PYTHON_IMAGE=python:3.11-slim-bookworm
FROM ${PYTHON_IMAGE}

ARG SALT_VERSION=3006.30
ENV PATH=/opt/salt/bin:$PATH
COPY docker/salt/install-salt /usr/local/bin/
# The uid is the relay image's too: the relay reads this user's socket, key and job cache.
RUN python3 -m venv /opt/salt \
 && PIP_NO_CACHE_DIR=1 install-salt /opt/salt "${SALT_VERSION}" \
 && useradd --uid 10001 --user-group --create-home salt \
 && install -d -o salt -g salt /etc/salt /etc/salt/pki /etc/salt/pki/master \
      /etc/salt/pki/master/minions /run/salt /var/cache/salt /var/log/salt
COPY saltext /tmp/saltext
RUN pip install -q --disable-pip-version-check --no-cache-dir --no-deps /tmp/saltext && rm -r /tmp/saltext
COPY docker/salt/start docker/salt/ping-master docker/salt/seed-keys docker/salt/share-page /usr/local/bin/

USER 10001:10001
ENTRYPOINT ["start"]
CMD ["salt-master"]
