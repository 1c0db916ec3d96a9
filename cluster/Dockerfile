# From the project's root: docker build -f cluster/Dockerfile -t hone-ray-search:1 .
FROM rayproject/ray:2.61.0-py311-cpu

WORKDIR /home/ray/search
COPY --chown=1000:100 pyproject.toml README.md /tmp/source/
COPY --chown=1000:100 hone_ray /tmp/source/hone_ray
RUN pip install --no-cache-dir "/tmp/source[s3]"
COPY --chown=1000:100 cluster/search.py ./
