import functools
import http.server
import threading

import pytest


class _Handler(http.server.SimpleHTTPRequestHandler):
    def copyfile(self, source, output):
        self.server.served.append(self.path)
        output.write(source.read(self.server.most_bytes))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `server.folder` at `server.address`, and cuts each file off after `server.most_bytes`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    folder = tmp_path / "served"
    folder.mkdir()
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(_Handler, directory=folder)) as server:
        server.folder, server.address = folder, f"http://127.0.0.1:{server.server_port}"
        server.served, server.most_bytes = [], -1
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
