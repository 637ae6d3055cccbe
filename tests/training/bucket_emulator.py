"""gs://bucket on loopback: gcp-storage-emulator, with what it lacks of the real service, and outages."""

import contextlib
import functools
import io
import logging
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from http.server import ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote


class Emulator(ThreadingHTTPServer):
    request_queue_size = 128
    # Asked of each request, as "METHOD PATH BODY". One that is cut off gets no answer and has no effect.
    cuts_off: Callable[[str], bool] = staticmethod(lambda request: False)

    def handle_error(self, *_: object) -> None:
        """A client that is killed leaves its connection broken."""


@contextlib.contextmanager
def emulated_bucket() -> Iterator[Emulator]:
    """Also points Google's clients at it, in this process and its children. Enter before importing them."""
    from gcp_storage_emulator import server

    logging.getLogger("gcp_storage_emulator").setLevel(logging.CRITICAL)
    _add_what_is_missing(server)
    storage, turn = server.Storage(use_memory_fs=True), threading.Lock()
    server.buckets.create_bucket("bucket", storage)

    class Handler(server.RequestHandler):
        def handle_one_request(self) -> None:
            self.raw_requestline = self.rfile.readline()
            if not self.parse_request():
                return
            body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
            self.rfile = io.BytesIO(body)
            request = f"{self.command} {unquote(self.path)} {body[:300]!r}"  # an upload's name is in its body
            with turn:
                if len(body) == length and not emulator.cuts_off(request):
                    server.Router(self).handle(self.command)

    with Emulator(("127.0.0.1", 0), functools.partial(Handler, storage)) as emulator:
        threading.Thread(target=emulator.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{emulator.server_port}"
        os.environ.update(
            STORAGE_EMULATOR_HOST=f"http://{address}",
            FSSPEC_GCS_TOKEN="anon",
            GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
            TENSORSTORE_GCS_BACKEND="gcs",
            TENSORSTORE_GCS_HTTP_URL=f"http://{address}",
            TENSORSTORE_GCS_HTTP_VERSION="1.1",
            GOOGLE_AUTH_TOKEN_FOR_TESTING="none",
            NO_GCE_CHECK="true",
            **dict.fromkeys(("GCE_METADATA_ROOT", "GCE_METADATA_HOST", "GCE_METADATA_IP"), address),
        )
        try:
            yield emulator
        finally:
            emulator.shutdown()


def _add_what_is_missing(server: Any) -> None:
    objects, plain_download = server.objects, server.objects.download

    def download(request: Any, response: Any, storage: Any) -> None:
        plain_download(request, response, storage)
        if response.status < 300:  # tensorstore needs this header
            stored = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
            response["x-goog-generation"] = stored["generation"]

    def move(request: Any, response: Any, storage: Any) -> None:
        request.params["dest_bucket_name"] = request.params["bucket_name"]
        objects.copy(request, response, storage)
        if response.status < 300:
            storage.delete_file(request.params["bucket_name"], request.params["object_id"])

    for _, handlers in server.HANDLERS:
        if handlers.get("GET") is plain_download:
            handlers["GET"] = download
    objects.download = download  # for ?alt=media, which is how tensorstore reads
    route = r"/storage/v1/b/(?P<bucket_name>[^/]+)/o/(?P<object_id>.+)/moveTo/o/(?P<dest_object_id>.+)"
    server.HANDLERS = ((route, {"POST": move}), *server.HANDLERS)


def hurry() -> None:
    """Shortens this process's waits: the clients give up within seconds, and a lease is soon dead."""
    import asyncio
    import types

    import gcsfs.retry
    from orbax.checkpoint._src.serialization import tensorstore_utils

    from structxl_jax.training.runs import lock, logs

    gcsfs.retry.asyncio = types.SimpleNamespace(sleep=lambda seconds: asyncio.sleep(seconds / 500))
    retries = {"max_retries": 6, "initial_delay": "2ms", "max_delay": "20ms"}
    for context in (tensorstore_utils._BASE_TS_CONTEXT, tensorstore_utils._DEFAULT_OCDBT_TS_CONTEXT):
        context["gcs_request_retries"] = retries
    lock.RENEW_SECONDS, lock.SILENCE_SECONDS, logs.UPLOAD_SECONDS = 1.0, 0.5, 2.0


class Cut:
    """Lets some requests for a place through, and then cuts `length` of them off, or all for good."""

    def __init__(self, places: Sequence[str], after: int, length: float) -> None:
        self._places, self._after, self._length = places, after, length
        self.count = 0

    def __call__(self, request: str) -> bool:
        if self.count and self._length == math.inf:
            return True
        if not any(place in request for place in self._places) or self.count == self._length:
            return False
        self._after -= 1
        self.count += self._after < 0
        return self._after < 0
