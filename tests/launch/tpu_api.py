"""Runs a command with gcloud pointed at a stand-in for the Cloud TPU API on loopback.

The stand-in keeps the body that gcloud sent and serves it back, so the launcher reads gcloud's real fields.
It prints each body.
"""

import http.server
import json
import os
import subprocess
import sys
import threading
import urllib.parse

requests = {}


class Api(http.server.BaseHTTPRequestHandler):
    def answer(self):
        url = urllib.parse.urlsplit(self.path)
        path = url.path.removeprefix("/v2/")
        place = "/".join(path.split("/")[:4])
        reply = {"name": f"{place}/operations/1", "done": True}
        if self.command == "POST":
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            print(json.dumps(body), flush=True)
            name = f"{path}/{urllib.parse.parse_qs(url.query)['queuedResourceId'][0]}"
            requests[name] = {**body, "name": name, "state": {"state": "ACTIVE"}}
        elif self.command == "DELETE":
            del requests[path]
        elif path.endswith("/queuedResources"):
            reply = {"queuedResources": list(requests.values())}
        elif path.endswith("/nodes"):
            reply = {"nodes": []}
        elif path in requests:
            reply = requests[path]
        self.send_response(404 if "/nodes/" in path else 200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = http.server.HTTPServer(("127.0.0.1", 0), Api)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ.update(
        CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU=f"http://127.0.0.1:{server.server_port}/",
        CLOUDSDK_AUTH_DISABLE_CREDENTIALS="true",
        CLOUDSDK_CORE_ACCOUNT="ada@example.com",
    )
    sys.exit(subprocess.run(sys.argv[1:]).returncode)
