"""Pretrained weights come from the cache, or else from a Hub that is simulated on loopback."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import safetensors.torch
import timm

# A loopback connection completes at once, so the HTTP client may never wait for it. The hook does
# what the client does on a real network: it passes the connect timeout to a selector.
LOAD_SCRIPT = """
import selectors, socket, sys
from huggingface_hub import get_session
from edgeosr.train.backbones import create_backbone

def wait_with_connect_timeout(request):
    first, second = socket.socketpair()
    with first, second, selectors.DefaultSelector() as selector:
        selector.register(first, selectors.EVENT_WRITE)
        selector.select(request.extensions["timeout"]["connect"])

get_session().event_hooks["request"].append(wait_with_connect_timeout)
print(create_backbone(sys.argv[1], None, pretrained=True).classifier_weights.unique().tolist())
"""


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        self.send_response(200)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", hashlib.sha256(self.server.weights).hexdigest())
        self.send_header("Content-Length", str(len(self.server.weights)))
        self.end_headers()

    def do_GET(self):
        if not self.path.endswith("/model.safetensors"):
            self.server.requests.append((self.command, self.path))
            self.send_error(404)
            return
        self.do_HEAD()
        self.wfile.write(self.server.weights)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


# The second model's original checkpoint is an .npz file, which timm loads differently.
@pytest.mark.parametrize("name", ["test_resnet", "vit_tiny_patch16_224"])
@pytest.mark.slow
def test_download_with_huge_timeouts_then_load_without_requests(hub, tmp_path, name):
    model = timm.create_model(name)
    model.get_classifier().weight.data.fill_(0.25)
    hub.weights = safetensors.torch.save(model.state_dict())
    environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    environment |= {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HOME": str(tmp_path),
        "HF_HUB_ETAG_TIMEOUT": "1500000000",
        "HF_HUB_DOWNLOAD_TIMEOUT": "1500000000",
    }
    argv = [sys.executable, "-c", LOAD_SCRIPT, name]

    assert subprocess.check_output(argv, env=environment, text=True) == "[0.25]\n"
    assert any(method == "GET" and "safetensors" in path for method, path in hub.requests)

    hub.requests.clear()
    assert subprocess.check_output(argv, env=environment, text=True) == "[0.25]\n"
    assert hub.requests == []
