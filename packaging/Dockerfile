# This image is not built or tested by the project's CI. Build it from the repository's root:
#
#   docker build -f packaging/Dockerfile -t tidelock .
#   docker run -p 127.0.0.1:6379:6379 -v tidelock:/data --stop-timeout 600 tidelock --requirepass PASSWORD
#
# Arguments are the server's flags. Until it has a password or users, it refuses every client
# outside the container. A file mounted on /etc/tidelock/tidelock.conf must give `dir` and `bind` too.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin tidelock

FROM debian:bookworm-slim
RUN useradd --system --uid 999 --user-group --home-dir /data tidelock \
    && install -d -o tidelock -g tidelock -m 700 /data \
    && mkdir /etc/tidelock \
    && printf 'dir /data\nbind * -::*\n' > /etc/tidelock/tidelock.conf
COPY --from=build /source/target/release/tidelock /usr/local/bin/
USER 999
VOLUME /data
EXPOSE 6379
ENTRYPOINT ["tidelock", "/etc/tidelock/tidelock.conf"]
