"""A folder that the login may not list is passed over. Any other failure to list one could hide a table's log."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath

import pyarrow.fs as fs
import pytest

from pitjoin.storage.stores.s3 import Location

pytestmark = pytest.mark.slow


class Refusing(BaseHTTPRequestHandler):
    def do_GET(self):
        status, code = (403, "AccessDenied") if "private" in self.path else (400, "ExpiredToken")
        body = f"<Error><Code>{code}</Code></Error>".encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_only_a_denied_listing_counts_as_empty(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            endpoint = f"http://127.0.0.1:{server.server_port}"
            system = fs.S3FileSystem(access_key="key", secret_key="key", region="us-east-1", endpoint_override=endpoint)
            location = Location(system, "lake/events", "s3://lake/events")
            assert location.names_in(PurePosixPath("lake/private")) == []
            with pytest.raises(OSError, match="lake"):
                location.names_in(PurePosixPath("lake/events"))
        finally:
            server.shutdown()
