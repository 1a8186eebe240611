"""`lesion download`, against a server on this machine."""

import hashlib
import io
import random
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from lesion.data import download as downloading
from lesion.data.catalogue import DataSet, File
from lesion.errors import LesionError
from ray_jobs.cli import main
from tests.data.files import by_image, read

CONTENT = random.Random(0).randbytes(300_000)


class Files(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        content = server.files.get(self.path[1:])
        if content is None or not server.answers:
            return self.send_error(404 if content is None else 503)
        server.answers -= 1
        version = f'"{hashlib.sha256(content).hexdigest()}"'
        resumes = server.ranges and self.headers["Range"] and self.headers["If-Range"] == version
        start = int(self.headers["Range"][6:-1]) if resumes else 0
        server.starts.append(start)
        self.send_response(206 if resumes else 200)
        self.send_header("Content-Length", len(content) - start)
        self.send_header("ETag", version)
        self.end_headers()
        self.wfile.write(content[start:][: server.most])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloading, "_RETRY_SECONDS", 0)
    with HTTPServer(("127.0.0.1", 0), Files) as server:
        vars(server).update(files={}, starts=[], most=None, answers=99, ranges=True)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def zipped(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def fetch(server, folder, name="a.csv", md5=None):
    downloading.download(DataSet("CC0", "nobody", (File(name, f"{server.url}/{name}", md5),)), folder)
    return folder / name


def test_a_data_set_arrives_ready_to_read(server, tmp_path, capsys):
    stem = "ISIC2018_Task3_Test"
    server.files = {
        f"{stem}_GroundTruth.zip": zipped({f"{stem}_GroundTruth/t.csv": "image,MEL,NV\nISIC_0000001,1.0,0.0\n"}),
        f"{stem}_Input.zip": zipped({"ISIC_0000001.jpg": "x", "LICENSE.txt": "CC", "__MACOSX/._a.jpg": "x"}),
    }
    for _ in range(2):
        assert main(["download", "isic2018-test", str(tmp_path), "--mirror", server.url]) == 0
    assert len(server.starts) == 2
    assert "CC BY-NC 4.0" in capsys.readouterr().err
    cases = read(tmp_path)
    assert by_image(cases, "label") == {"ISIC_0000001": "MEL"}
    assert cases["path"].tolist() == [f"{tmp_path}/{stem}_Input/ISIC_0000001.jpg"]


def test_a_dropped_connection_resumes(server, tmp_path):
    server.files["a.csv"], server.most = CONTENT, 1 << 17
    assert fetch(server, tmp_path, md5=hashlib.md5(CONTENT).hexdigest()).read_bytes() == CONTENT
    assert server.starts == [0, 1 << 17, 1 << 18]


@pytest.mark.parametrize(
    ("content", "ranges", "start"), [(CONTENT, 1, 1 << 17), (CONTENT[::-1], 1, 0), (CONTENT, 0, 0)], ids=range(3)
)
def test_the_next_run_resumes_only_the_same_file(server, tmp_path, content, ranges, start):
    server.files["a.csv"], server.most, server.answers = CONTENT, 1 << 17, 1
    with pytest.raises(LesionError, match="the same command resumes"):
        fetch(server, tmp_path)
    assert not (tmp_path / "a.csv").exists()
    server.files["a.csv"], server.most, server.answers, server.ranges = content, None, 1, ranges
    assert fetch(server, tmp_path).read_bytes() == content
    assert server.starts == [0, start]


@pytest.mark.parametrize(
    ("content", "md5", "message"),
    [
        (None, None, "HTTP 404"),
        (zipped({"a": "x"}), "0" * 32, "checksum"),
        (zipped({"a": "x"})[:40], None, "arrived damaged"),
        (zipped({"a": "x", "../../../outside": "x"}), None, "outside its folder"),
    ],
    ids=range(4),
)
def test_a_bad_archive_leaves_nothing(server, tmp_path, content, md5, message):
    server.files["a.zip"] = content
    with pytest.raises(LesionError, match=message):
        fetch(server, tmp_path / "data", "a.zip", md5)
    assert [path.name for path in (*tmp_path.iterdir(), *(tmp_path / "data").iterdir())] == ["data", ".download"]
