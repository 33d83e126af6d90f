"""Downloads from a loopback server, and cached loads without a network."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import timm
import torch
from huggingface_hub import constants
from huggingface_hub.utils import close_session
from safetensors.torch import save

from tests.factories import has_same_weights
from ttp_lightning.core.errors import Unavailable
from ttp_lightning.core.files import create_directory_lock
from ttp_lightning.models.registry import load_model
from ttp_lightning.models.weights import downloads
from ttp_lightning.models.weights.timm_weights import fetch_weights, is_cached
from ttp_lightning.models.weights.weight_files import WeightFile

CONTENT = save({"a": torch.ones(1)})


class Handler(BaseHTTPRequestHandler):
    """Serves CONTENT with the headers of Hugging Face. The file name selects a failure."""

    protocol_version = "HTTP/1.1"

    def do_HEAD(self):
        self.server.request_paths.append(self.path)
        body = b"<html>Sign in</html>" if "html" in self.path else CONTENT
        self.send_response(404 if "missing" in self.path else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"abc"')
        self.send_header("X-Repo-Commit", "0" * 40)
        if "missing" in self.path:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        return body

    def do_GET(self):
        body = self.do_HEAD()
        if "stalled" in self.path:
            self.server.has_stalled.set()
            self.server.may_continue.wait(30)
        self.close_connection = "truncated" in self.path
        self.wfile.write(body[:-1] if self.close_connection else body)

    def log_message(self, *args):
        """Suppress the request log."""


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.request_paths = []
        server.has_stalled, server.may_continue = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.may_continue.set()
        close_session()
        server.shutdown()


@pytest.fixture
def hub(server, tmp_path, monkeypatch):
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    return server


def test_weight_file_downloads_once(server):
    file = WeightFile.from_url(f"{server.url}/weights.pth")
    assert file.read(trust=False) == file.read(trust=False) == {"a": 1}
    assert server.request_paths == ["/weights.pth"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [("missing", "404"), ("html", "HTML page"), ("truncated", "Incomplete"), ("stalled", "timed")],
)
def test_weight_file_caches_nothing_after_failure(
    server, cache_directory, monkeypatch, name, reason
):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.5 if name == "stalled" else 30)
    with pytest.raises(Unavailable, match=f"{reason}.*save it as"):
        WeightFile.from_url(f"{server.url}/{name}").read(trust=False)
    assert not list(cache_directory.glob("weights/*"))


def test_weight_file_download_does_not_block_other_files(server, cache_directory):
    with ThreadPoolExecutor() as executor:
        stalled = executor.submit(WeightFile.from_url(f"{server.url}/stalled").read, False)
        assert server.has_stalled.wait(30)
        with create_directory_lock(cache_directory).acquire(timeout=0):
            assert WeightFile.from_url(f"{server.url}/other").read(False) == {"a": 1}
        assert not stalled.done()
        server.may_continue.set()
        assert stalled.result() == {"a": 1}


def test_weight_file_uses_hub_cache_with_bounded_timeout(hub):
    for name in ("first.ckpt", "second.ckpt"):
        file = WeightFile.from_hub("owner/repository", name)
        assert "to be downloaded" in file.describe_missing(trust=False)
        assert file.read(trust=False) == {"a": 1}
        request_count = len(hub.request_paths)
        assert file.read(trust=False) == {"a": 1}
        assert file.describe_missing(trust=False) is None
        assert len(hub.request_paths) == request_count
        assert not file.path.exists()
    assert 1000 * constants.HF_HUB_ETAG_TIMEOUT < 2**31


def test_fetch_hub_file_skips_filenames_that_repository_lacks(hub):
    assert downloads.fetch_hub_file("owner/repository", ["missing", "second"]).name == "second"


def test_fetch_weights_fills_torch_hub_cache_for_other_hosts(server, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    url = f"{server.url}/weights.pth"
    config = replace(timm.get_pretrained_cfg("resnet18"), hf_hub_id=None, url=url)
    assert not is_cached(config)
    fetch_weights(config)
    assert is_cached(config)
    timm.models._hub.download_cached_file(url)
    assert server.request_paths == ["/weights.pth"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "hf:microsoft/resnet-50"])
def test_load_model_makes_no_request_for_cached_weights(name, monkeypatch):
    expected = load_model(name).weights_digest
    close_session()
    hosts = []

    def reject_lookup(host, *args, **kwargs):
        hosts.append(host)
        raise RuntimeError("unexpected network request")

    monkeypatch.setattr(socket, "getaddrinfo", reject_lookup)
    assert load_model(name).weights_digest == expected
    assert hosts == []


@pytest.mark.slow
def test_load_model_matches_timm_for_weights_converted_from_npz():
    name = "vit_small_patch16_224.augreg_in21k_ft_in1k"
    expected = timm.create_model(name, pretrained=True).state_dict()
    assert has_same_weights(load_model(name).network.state_dict(), expected)
