FROM python:3.14-slim

RUN useradd --create-home --uid 1000 vchub && install -d -o vchub -g vchub /data
USER 1000
WORKDIR /home/vchub

ENV PATH=/home/vchub/venv/bin:$PATH \
    PIP_NO_CACHE_DIR=1

# First, or the requirements would bring the CUDA build, which is several GB.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY --chown=1000 requirements.txt .
RUN python -m venv venv \
    && pip install --index-url "$TORCH_INDEX" torch torchaudio \
    && pip install -r requirements.txt

COPY --chown=1000 . source
RUN pip install --no-deps ./source && rm -r source && vchub fetch

# A container sees all of its host's cores and memory, whatever share of them it may use.
ENV VCHUB_HOME=/data \
    VCHUB_MEMORY_GB=4 \
    OMP_NUM_THREADS=2 \
    MALLOC_ARENA_MAX=2

# No VOLUME: an anonymous volume looks persistent, and is lost with its container.
EXPOSE 7860
HEALTHCHECK --start-period=60s --timeout=20s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:7860/favicon.ico')"]
CMD ["vchub", "serve", "--host", "0.0.0.0", "--port", "7860", "--no-browser"]
