FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /tenantry ./cmd/tenantry

# In a Pod the cluster's CA comes with the ServiceAccount, so the binary is all that it needs.
FROM scratch
COPY --from=build /tenantry /tenantry
COPY LICENSE /LICENSE
# A number, since the chart sets runAsNonRoot and no user, and the kubelet cannot judge a name.
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/tenantry"]
