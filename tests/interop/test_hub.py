"""The hub's failures, from a stand-in on loopback."""

import http.server
import json
import threading
import time

import pytest
from huggingface_hub import constants

from structxl_jax.interop import hub
from tests.interop.folders import command, write_model

COMMIT = "a" * 40


@pytest.fixture
def statuses(tmp_path, monkeypatch):
    """What the hub answers, in turn; the last for good. None drops the connection."""
    listed = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if status := listed.pop(0) if len(listed) > 1 else listed[0]:
                self.send_response(status)
                self.send_header("X-Error-Code", "RepoNotFound" if status == 404 else "")
                self.end_headers()
                answer = (
                    [] if "/tree/" in self.path else {"id": "someone/model", "sha": COMMIT, "siblings": []}
                )
                self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", constants.ENDPOINT + "/{repo_id}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(time, "sleep", lambda seconds: None)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield listed
        server.shutdown()


def export(capsys, model):
    code, _, messages = command(capsys, "export", "--model", model, "--out", "out")
    return code, messages


@pytest.mark.parametrize(("status", "exit_code"), [(None, 1), (503, 1), (429, 1), (404, 2), (403, 2)])
def test_an_outage_exits_1_and_a_wrong_name_2(statuses, capsys, status, exit_code):
    statuses.append(status)
    code, messages = export(capsys, "someone/absent")
    assert code == exit_code and "error: someone/absent" in messages


def test_an_outage_that_passes_is_waited_out(statuses):
    statuses += [503, None, 503, 200]
    assert hub.fetch_snapshot("someone/model").name == COMMIT


def test_a_mistyped_path_and_offline_mode_are_no_outage(statuses, tmp_path, capsys, monkeypatch):
    statuses.append(None)
    (tmp_path / "runs").mkdir()
    assert export(capsys, "runs/frist")[0] == 2
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert export(capsys, "someone/absent")[0] == 2


def test_a_cached_model_needs_no_hub(statuses, tmp_path, capsys):
    statuses.append(None)
    cached = tmp_path / "hub" / "models--someone--cached"
    write_model(cached / "snapshots" / COMMIT, "bert")
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(COMMIT)
    assert export(capsys, "someone/cached")[0] == 0
    assert 'base_model: "someone/cached"' in (tmp_path / "out" / "README.md").read_text()
