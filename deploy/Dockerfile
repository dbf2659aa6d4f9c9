# One image for the API, the scheduler, the workers and the nightly jobs. From the project's root:
#   docker build -f deploy/Dockerfile -t scaleclust:0.1.0 .
FROM python:3.12.8-slim-bookworm

COPY deploy/requirements.txt /tmp/
RUN pip install --no-cache-dir --no-deps -r /tmp/requirements.txt
COPY pyproject.toml README.md /tmp/source/
COPY scaleclust /tmp/source/scaleclust
RUN pip install --no-cache-dir --no-deps /tmp/source && pip check && rm -r /tmp/source \
    && useradd --uid 10001 --no-create-home scaleclust \
    && install -d -o scaleclust /opt/compiled /var/lib/scaleclust /data

# numba's cache holds code for one kind of CPU, so name one that every node has. Use generic on Arm.
ARG CPU=x86-64-v3
ENV NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES="" NUMBA_CACHE_DIR=/opt/compiled
USER 10001
RUN scaleclust warm

WORKDIR /data
EXPOSE 8780
CMD ["scaleclust", "serve", "--host=0.0.0.0", "--state=/var/lib/scaleclust/state"]
