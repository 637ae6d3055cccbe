# The image that launch/gke.py runs. `python launch/gke.py build --image IMAGE` builds and pushes it.
FROM python:3.11-slim-bookworm

ARG EXTRAS=tpu
ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /structxl

# Dependencies come first, from an empty package, so that a change of code does not fetch them again.
COPY pyproject.toml requirements.txt ./
RUN mkdir structxl_jax configs && touch README.md structxl_jax/__init__.py \
    && pip install --constraint requirements.txt ".[${EXTRAS}]"

COPY . .
RUN pip install --no-deps --force-reinstall .

CMD ["structxl", "--help"]
