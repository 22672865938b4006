# From the repository's root: docker build -f deploy/container/Dockerfile -t redlock-proxy .
FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
# Members of the workspace: Cargo reads them, but does not build them here.
COPY tests/sim tests/sim
COPY tests/support tests/support
COPY src src
RUN cargo build --release --locked --bin redlock-proxy

# The C library and the system's root certificates, with no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/redlock-proxy /usr/local/bin/redlock-proxy
# For a container that only runs `check` as its probe.
COPY --from=build /usr/bin/sleep /usr/local/bin/sleep
USER 65532:65532
EXPOSE 22121 9121
ENTRYPOINT ["/usr/local/bin/redlock-proxy"]
CMD ["-c", "/etc/redlock-proxy/redlock-proxy.yml", "--admin-addr", "0.0.0.0:9121", "--log-format", "json"]
