FROM mambaorg/micromamba:2 AS build
USER root
WORKDIR /src/quantd
COPY . .
RUN ./dev archive \
    && mkdir /opt/quantd \
    && tar -xf build/dist/quantd-*-linux-*.tar.gz --strip-components=1 -C /opt/quantd

FROM debian:12-slim
RUN useradd --uid 10001 --no-create-home quantd \
    && install -d -o quantd -g quantd -m 700 /var/lib/quantd
COPY --from=build /opt/quantd /opt/quantd
# The base image has no certificate authorities, which a bucket or a hosted Temporal needs.
COPY --from=build /src/quantd/.env/ssl/cacert.pem /etc/ssl/certs/ca-certificates.crt
ENV PATH=/opt/quantd/bin:$PATH
USER 10001
VOLUME /var/lib/quantd
EXPOSE 50051 50052 9464
# A published port cannot reach the container's own loopback. On these addresses
# quantd starts only with tokens, a client authority or QUANTD_INSECURE=true.
ENV QUANTD_LISTEN=0.0.0.0:50051 \
    QUANTD_HEALTH_LISTEN=0.0.0.0:50052 \
    QUANTD_METRICS_LISTEN=0.0.0.0:9464 \
    QUANTD_DATA_DIR=/var/lib/quantd
# That port opens last, when quantd is ready, and asks for no token.
HEALTHCHECK --interval=10s CMD ["bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/${QUANTD_HEALTH_LISTEN##*:}"]
ENTRYPOINT ["quantd"]
