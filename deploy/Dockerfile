# From the repository's root: docker build --file deploy/Dockerfile --tag tillbook .
FROM python:3.11-slim

COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
# To meter transcripts, add the extra `sound`, whose licences are in docs/media.md.
RUN pip install --no-cache-dir /source \
    && useradd --system --create-home --home-dir /var/lib/tillbook tillbook

USER tillbook
# tillbook.toml, the spool and a SQLite ledger are here.
WORKDIR /var/lib/tillbook
VOLUME /var/lib/tillbook
EXPOSE 8400
HEALTHCHECK CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8400/readyz')"]
ENTRYPOINT ["tillbook"]
CMD ["serve", "--host", "0.0.0.0"]
