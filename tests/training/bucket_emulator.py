"""gcp-storage-emulator on loopback, with a header that the real service sends and tensorstore needs."""

from gcp_storage_emulator import server
from gcp_storage_emulator.handlers import objects

download = objects.download


def download_with_generation(request, response, storage, *arguments, **options):
    download(request, response, storage, *arguments, **options)
    if response.status < 300:
        stored = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
        response["x-goog-generation"] = stored["generation"]


if __name__ == "__main__":
    objects.download = download_with_generation
    for _, handlers in server.HANDLERS:
        if handlers.get(server.GET) is download:
            handlers[server.GET] = download_with_generation
    server.create_server("127.0.0.1", 9023, in_memory=True, default_bucket="bucket").run()
