# Untested: this has never been built by a Docker engine.
# From the top of the repository: docker build -f bin/dist/Dockerfile -t cubegate .

FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    archive=$(COMPRESSION=1 bin/dist/release) \
    && mkdir /unpacked \
    && tar -xzf "$archive" -C /unpacked --strip-components=1

FROM docker.io/library/debian:bookworm-slim
# A new volume takes the owner and the mode of the folder that it is mounted on.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10009 --user-group --no-create-home --home-dir /var/lib/cubegate cubegate \
    && install -d -o cubegate -g cubegate -m 700 /var/lib/cubegate /srv/cubegate
COPY --from=build /unpacked /usr/local
USER 10009:10009
ENV CUBEGATE_HOME=/var/lib/cubegate
EXPOSE 10009 10099 3309
ENTRYPOINT ["cubegate"]
CMD ["serve"]
