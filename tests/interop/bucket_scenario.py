"""An export to an emulated bucket, and back. test_export.py runs this where only loopback exists."""

import socket
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))


def scenario(source):
    import tests.training.bucket_scenario  # noqa: F401 (points Google's clients at the emulator)
    from structxl_jax.cli.main import main
    from structxl_jax.interop.load import load_model
    from tests.processes import wait_until

    wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", 9023)) == 0)
    words = ["export", "--model", source, "--out", "gs://bucket/models/first"]
    assert (main(words), main(words)) == (0, 2)
    assert load_model("gs://bucket/models/first").fingerprint == load_model(source).fingerprint


if __name__ == "__main__":
    options = ["--host=127.0.0.1", "--port=9023", "--in-memory", "--quiet", "--default-bucket=bucket"]
    with subprocess.Popen([sys.executable, "-m", "gcp_storage_emulator", "start", *options]) as emulator:
        try:
            scenario(sys.argv[1])
        finally:
            emulator.kill()
