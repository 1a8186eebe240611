"""One behaviour on a disk and on S3; copies that do not outlive their job; and a full disk."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from torch.utils.data import DataLoader

from lesion.errors import LesionError
from lesion.system import storage
from lesion.system.output import OutputFolder
from tests.support import TINY, lesion_command


@pytest.fixture(params=["disk", "s3"])
def root(request, tmp_path):
    return request.getfixturevalue("bucket") + "/folder" if request.param == "s3" else str(tmp_path / "folder")


def test_files_come_back_as_they_were_written(root):
    names = sorted(["a.gz", "sub/näme with #?%20+.jpg", "sub/deeper/empty"])
    for name in names:
        storage.write_bytes(f"{root}/{name}", name.encode() * ("empty" not in name))
    assert storage.list_files(root) == names
    assert [storage.read_bytes(f"{root}/{name}") for name in names] == [n.encode() * ("empty" not in n) for n in names]
    assert storage.is_folder(f"{root}/sub")
    storage.remove(f"{root}/sub")
    assert storage.list_files(root) == ["a.gz"]


def test_an_interrupted_write_leaves_the_old_file(root):
    storage.write_bytes(f"{root}/table", b"old")
    with pytest.raises(KeyboardInterrupt), storage.open_output(f"{root}/table") as stream:
        stream.write(b"half of the new")
        raise KeyboardInterrupt
    assert storage.list_files(root) == ["table"]
    assert storage.read_bytes(f"{root}/table") == b"old"


def test_results_are_replaced_whole_or_not_at_all(root):
    def replace(files):
        with OutputFolder(root) as folder, folder.new_results() as results:
            storage.publish(f"{results}/model", files)

    storage.write_bytes(f"{root}/model/notes", b"the user's own")
    replace({"stale": b"1", "manifest": b"old"})
    with pytest.raises(OSError):
        replace({"graph": b"2", "weights": f"{root}/missing", "manifest": b"new"})
    assert storage.list_files(root) == [".results.json", "model/manifest", "model/notes", "model/stale"]
    replace({"graph": b"2", "manifest": b"new"})
    assert storage.list_files(root) == [".results.json", "model/graph", "model/manifest", "model/notes"]
    assert storage.read_bytes(f"{root}/model/manifest") == b"new"


def test_a_missing_bucket_is_named(s3):
    with pytest.raises(LesionError, match="s3://no-such-bucket/file"):
        storage.write_bytes("s3://no-such-bucket/file", b"")


def test_forked_loaders_have_connections_of_their_own(bucket):
    files = {f"{bucket}/{number}": bytes([number]) * 50_000 for number in range(24)}
    for name, content in files.items():
        storage.write_bytes(name, content)
    parents = id(storage.filesystem(bucket)[0])

    def read(name):
        return id(storage.filesystem(name)[0]) != parents and storage.read_bytes(name) == files[name]

    assert all(DataLoader(list(files), None, num_workers=2, collate_fn=read, multiprocessing_context="fork"))


def test_copies_are_private_and_go_with_their_job(bucket, tmp_path):
    storage.write_bytes(f"{bucket}/image", b"skin")
    script = f"from lesion.system import storage; print(storage.local_copy('{bucket}/image'), flush=True); input()"

    def start():
        env = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
        job = subprocess.Popen([sys.executable, "-c", script], stdin=-1, stdout=-1, text=True, env=env)
        return job, Path(job.stdout.readline().strip())

    (running, its_copy), (killed, orphan) = start(), start()
    killed.kill()
    killed.communicate()
    assert orphan.read_bytes() == b"skin"
    assert orphan.parent.stat().st_mode & 0o777 == 0o700
    later, _ = start()
    assert not orphan.exists()
    assert its_copy.exists()
    for job in (running, later):
        job.communicate("\n")
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == []


@pytest.mark.slow
@pytest.mark.parametrize("filled", ["cache", "run"])
def test_a_full_disk_is_a_clear_error_and_leaves_no_model(drawn, tiny_run, tmp_path, filled):
    isolated = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs the right to mount a small file system")
    (tmp_path / filled).mkdir()
    if filled == "run":
        shutil.copytree(tiny_run / "cache", tmp_path / "cache")
    script = f'mount -t tmpfs -o size=64k full {filled} || exit; "$@"; status=$?; find run cache -type f; exit $status'
    command = lesion_command("train", drawn, "--recipe", TINY, "--out", "run", "--cache", "cache")
    done = subprocess.run([*isolated, "sh", "-c", script, "sh", *command], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    step = "Preparing images: " if filled == "cache" else ""
    assert done.stderr.splitlines()[-1].startswith(f"lesion: {step}Cannot write {tmp_path / filled}/")
    assert "No space left on device" in done.stderr
    assert [name for name in done.stdout.split() if name.startswith("run/") or "partial" in name] == ["run/run.json"]
