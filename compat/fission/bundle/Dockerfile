# Fission's own image with our binary. Build it from the folder that holds the binary:
#   docker build -f compat/fission/bundle/Dockerfile --build-arg STOCK=<the image that you run now> bin
ARG STOCK
FROM ${STOCK}
COPY fission-bundle /fission-bundle
