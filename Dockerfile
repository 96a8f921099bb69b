# The module is linked against this image's glibc, which must be no newer than Envoy's images can serve.
ARG GO_IMAGE=docker.io/library/golang:1.27-bookworm

FROM --platform=$BUILDPLATFORM ${GO_IMAGE} AS build
ARG TARGETARCH
ARG BUILDARCH
ARG VERSION
RUN [ "$TARGETARCH" = "$BUILDARCH" ] || { apt-get update && apt-get install -y --no-install-recommends "crossbuild-essential-$TARGETARCH"; }
WORKDIR /src
COPY go.mod go.sum ./
COPY cmd cmd
COPY internal internal
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w -X plimsoll/internal/build.release=$VERSION" -o /extproc ./cmd/extproc
COPY tools/module tools/module
RUN RELEASE=true GOARCH=$TARGETARCH tools/module "$VERSION" /libplimsoll.so

FROM scratch
COPY --from=build /extproc /libplimsoll.so /
USER 65532:65532
# A container's loopback is its own, so listen on every address.
ENV PLIMSOLL_LISTEN=:9002 PLIMSOLL_ADMIN=:9090
EXPOSE 9002 9090
HEALTHCHECK CMD ["/extproc", "healthcheck"]
ENTRYPOINT ["/extproc"]
CMD ["serve"]
