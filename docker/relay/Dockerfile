# The binary of a release and the C library, with no shell or package manager.
# From the repository's root: docker build -f docker/relay/Dockerfile -t syndic-relay .
ARG RUST_IMAGE=rust:1.95-bookworm
FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
# A context that already holds `rootfs` (see make-rootfs) is not compiled.
# /var/lib leads to the volume of keys, so that the bookmark outlives the container under any uid.
RUN if [ ! -d rootfs ]; then \
      binary=$(packaging/build-binary) \
      && docker/relay/make-rootfs "$binary" rootfs \
      && rm -rf target; \
    fi \
 && cd rootfs \
 && install -d -o 10001 -g 10001 etc/salt/pki run/salt var/log/salt \
 && install -d -o 10001 -g 10001 -m 700 var/spool/syndic-relay \
 && ln -s ../run var/run \
 && ln -s ../etc/salt/pki var/lib

FROM scratch
COPY --from=build /src/rootfs /
USER 10001:10001
HEALTHCHECK --interval=5s --timeout=15s --start-period=2m CMD ["/usr/bin/syndic-relay", "health"]
ENTRYPOINT ["/usr/bin/syndic-relay"]
