import gzip
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from skpca_robust import datasets

HEART = b"+1 1:0.5 13:-1\n-1 2:1\n" * 135


@pytest.fixture
def publisher(monkeypatch):
    """A loopback server in place of every publisher: path -> (body, stated length)."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path not in files:
                return self.send_error(404)
            body, length = files[self.path]
            self.send_response(200)
            self.send_header("Content-Length", length or len(body))
            self.end_headers()
            return self.wfile.write(body)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(datasets, "_URLS", dict.fromkeys(datasets._URLS, url))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield files
        server.shutdown()


def test_a_download_goes_to_the_user_cache_once(
    publisher, tmp_path, monkeypatch, capsys
):
    monkeypatch.delenv("SKPCA_ROBUST_DATA", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    publisher["/heart_scale"] = HEART, None
    X, y = datasets.fetch_libsvm("heart_scale", verbose=True)
    assert (X[0, 0], X[0, 12], *y[:2]) == (0.5, -1, 1, 0)
    assert "100%" in capsys.readouterr().err
    publisher.clear()
    monkeypatch.setenv("SKPCA_ROBUST_DATA", str(tmp_path / ".cache" / "skpca_robust"))
    assert np.array_equal(datasets.fetch_libsvm("heart_scale")[0], X)


@pytest.mark.parametrize(
    "reply", [None, (HEART[:-1], len(HEART)), (HEART[:110], None), (b"<html>", None)]
)
def test_a_broken_download_leaves_no_file(publisher, tmp_path, reply):
    if reply:
        publisher["/heart_scale"] = reply
    with pytest.raises(OSError, match=r"Could not download.*put a copy at"):
        datasets.fetch_libsvm("heart_scale", tmp_path)
    assert not list((tmp_path / "libsvm").iterdir())


def test_images_are_checked_once_gunzipped(publisher, tmp_path, monkeypatch):
    contents = [bytes(16) + b"\x33" * 784] * 2 + [bytes(8) + b"\x07"] * 2
    for name, content in zip(datasets._IDX_FILES, contents, strict=True):
        publisher[f"/{name}"] = gzip.compress(content), None
    with pytest.raises(OSError, match="checksum"):
        datasets.fetch_mnist(tmp_path)
    monkeypatch.setitem(
        datasets._DIGESTS, "mnist", [hashlib.sha256(c).hexdigest() for c in contents]
    )
    X, _, y, _ = datasets.fetch_mnist(tmp_path)
    assert (X.shape, X[0, 0], y[0]) == ((1, 784), np.float32(0.2), 7)
    (tmp_path / "mnist" / datasets._IDX_FILES[0]).write_bytes(b"junk")
    with pytest.raises(OSError, match=r"damaged.*Delete it"):
        datasets.fetch_mnist(tmp_path)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="mushrooms"):
        datasets.fetch_libsvm("heart")


@pytest.mark.parametrize("cut", range(2, 20))
def test_a_libsvm_file_cut_short_is_refused_by_name(tmp_path, cut):
    (tmp_path / "libsvm").mkdir()
    content = HEART[:-7] + b"-1 2:1 5:0.25 13:-1\n"
    (tmp_path / "libsvm" / "heart_scale").write_bytes(content[:-cut])
    with pytest.raises(OSError, match="heart_scale is damaged"):
        datasets.fetch_libsvm("heart_scale", tmp_path)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_whole_libsvm_file_needs_no_last_newline(tmp_path, newline):
    expected = (np.arange(270 * 13) >= 270 * 13 - 3378).reshape(13, 270).T
    lines = [
        f"{i % 2} " + " ".join(f"{j + 1}:1" for j in np.flatnonzero(row))
        for i, row in enumerate(expected)
    ]
    (tmp_path / "libsvm").mkdir()
    content = newline.join(lines).encode("utf-8-sig")
    (tmp_path / "libsvm" / "heart_scale").write_bytes(content)
    assert np.array_equal(datasets.fetch_libsvm("heart_scale", tmp_path)[0], expected)
