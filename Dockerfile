FROM python:3.13-slim AS build
RUN python -m venv /opt/cuadre
COPY requirements.txt /source/
RUN /opt/cuadre/bin/pip install --no-cache-dir --requirement /source/requirements.txt
COPY . /source
RUN /opt/cuadre/bin/pip install --no-cache-dir --no-deps /source

FROM python:3.13-slim AS base
RUN useradd --create-home --uid 10001 cuadre
COPY --from=build /opt/cuadre /opt/cuadre
ENV PATH=/opt/cuadre/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /home/cuadre
ENTRYPOINT ["cuadre"]

# `cuadre demo` brings its own servers, so that simulated money never meets a real database.
FROM base AS sandbox
RUN apt-get update \
    && apt-get install -y --no-install-recommends postgresql redis-server \
    && rm -rf /var/lib/apt/lists/*
USER 10001
CMD ["demo"]

FROM base AS service
USER 10001
EXPOSE 8000
CMD ["web", "--host", "0.0.0.0"]
