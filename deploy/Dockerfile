# From the top of the repository: docker build -f deploy/Dockerfile -t lbctl .
# This build is untried: the tests have no container engine.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked && cp target/release/lbctl /lbctl

# It has glibc and the root certificates, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /lbctl /usr/local/bin/lbctl
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/lbctl"]
