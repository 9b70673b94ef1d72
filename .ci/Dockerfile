# The official PostgreSQL image with vdb installed. From the repository's root:
#   docker build -f .ci/Dockerfile --build-arg PG=17 -t vdb .
ARG PG=17

FROM rust:1.95-bookworm AS rust

FROM postgres:${PG}-bookworm AS build
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates make
WORKDIR /vdb
COPY . .
RUN make package

FROM postgres:${PG}-bookworm
COPY --from=build /vdb/target/packages/*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/*.deb && rm -rf /tmp/*.deb /var/lib/apt/lists/*
