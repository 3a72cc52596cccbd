"""A private registry on the guest's loopback. It offers one image, which Docker has already.

Usage: registry.py PORT IMAGE_ID USERNAME:PASSWORD

Docker asks for no layer once a manifest names an image that it has, so none is served.
"""

import base64
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT, IMAGE_ID, LOGIN = sys.argv[1:]
MANIFEST = {
    "schemaVersion": 2,
    "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
    "config": {"mediaType": "application/vnd.docker.container.image.v1+json", "digest": IMAGE_ID},
    "layers": [],
}
REFUSAL = {"errors": [{"code": "UNAUTHORIZED", "message": "authentication required"}]}


class Registry(BaseHTTPRequestHandler):
    timeout = 1  # Docker tries TLS first, and that greeting may have no end of line

    def do_GET(self):
        is_known = (
            self.headers["Authorization"] == f"Basic {base64.b64encode(LOGIN.encode()).decode()}"
        )
        body = json.dumps(MANIFEST if is_known else REFUSAL).encode()
        self.send_response(200 if is_known else 401)
        self.send_header("WWW-Authenticate", 'Basic realm="guest"')
        self.send_header("Content-Type", MANIFEST["mediaType"] if is_known else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()


ThreadingHTTPServer(("127.0.0.1", int(PORT)), Registry).serve_forever()
