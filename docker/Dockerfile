# One image for every process. PyPI's torch brings CUDA with it, so this serves the GPU worker too.
FROM python:3.11-slim-trixie

# The client must be no older than the server in compose.yaml. LightGBM needs OpenMP.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 postgresql-client-17 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home qaplatform \
    && install -d -o qaplatform -g qaplatform -m 700 /data /backups

COPY requirements.txt requirements-dev.txt /source/
RUN pip install --no-cache-dir --requirement /source/requirements.txt
COPY . /source
RUN pip install --no-cache-dir --constraint /source/requirements-dev.txt "/source[server,s3,ldap]" \
    && rm -r /source

USER 10001
WORKDIR /home/qaplatform
ENV QAPLATFORM_DATA_DIR=/data QAPLATFORM_BACKUP_DIR=/backups NUMBA_CACHE_DIR=/data/numba PYTHONUNBUFFERED=1
ENTRYPOINT ["qaplatform"]
CMD ["help"]
