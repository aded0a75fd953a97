# docker build -t onnxfuse .
# docker run --read-only -v onnxfuse:/data -p 127.0.0.1:8080:8080 onnxfuse
# Unless ONNXFUSE_TOKEN or ONNXFUSE_TOKEN_FILE is set, the daemon makes a token and prints it.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS build
WORKDIR /src
COPY scripts/packages scripts/
RUN scripts/packages install build
COPY Makefile ./
COPY config config
COPY proto proto
COPY core core
COPY pipeline pipeline
COPY server server
COPY support support
COPY mk/install.mk mk/
RUN make release GOAL=install DESTDIR=/out

FROM build AS runtime
COPY requirements.txt ./
COPY mk/verify.mk mk/
RUN make build/onnxruntime/libonnxruntime.so

FROM ${BASE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl libarchive13 libcurl4 libinih1 \
        libisal2 libjansson4 liblzma5 libmicrohttpd12 libpq5 libprotobuf-c1 libsqlite3-0 libssl3 \
        libseccomp2 libstdc++6 libxml2 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin onnxfuse \
    && install -d -o onnxfuse -g onnxfuse /data
COPY --from=build /out/usr/local/bin/onnxfuse /usr/local/bin/onnxfuse
COPY --from=runtime /src/build/onnxruntime /usr/local/lib/onnxruntime

# The daemon writes to /data alone, so the root can be read-only.
ENV ONNXFUSE_LISTEN=0.0.0.0:8080 ONNXFUSE_DATA_DIR=/data \
    ONNXFUSE_ORT_LIBRARY=/usr/local/lib/onnxruntime/libonnxruntime.so
USER 10001:10001
VOLUME /data
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=3s \
    CMD curl -fsSk -o /dev/null "http${ONNXFUSE_TLS_CERT:+s}://127.0.0.1:${ONNXFUSE_LISTEN##*:}/healthz"
ENTRYPOINT ["onnxfuse"]
CMD ["serve"]
