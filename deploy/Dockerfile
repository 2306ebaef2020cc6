# From the repository's root: docker build -f deploy/Dockerfile -t jobtrail .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY jobtrail jobtrail
RUN python -m venv /opt/jobtrail && /opt/jobtrail/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/jobtrail /opt/jobtrail
RUN useradd --uid 10001 --home-dir /var/lib/jobtrail --create-home jobtrail
USER 10001
# On this address the service starts only with JOBTRAIL_WEB__TOKEN, or JOBTRAIL_WEB__PROXY_AUTHENTICATES=true.
ENV PATH=/opt/jobtrail/bin:$PATH JOBTRAIL_DB=/var/lib/jobtrail/db JOBTRAIL_WEB__HOST=0.0.0.0
VOLUME /var/lib/jobtrail
EXPOSE 8471
HEALTHCHECK CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8471/readyz')"]
ENTRYPOINT ["jobtrail"]
CMD ["run"]
