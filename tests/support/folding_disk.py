"""A real file system that treats names as macOS does: it keeps their spelling, and finds them by any other.

    with folding_disk(tmp_path) as folder: ...

It is served through FUSE by a process of its own, which runs this file.
"""

import contextlib
import errno
import os
import shutil
import subprocess
import sys
import unicodedata

import pytest

needs_fuse = pytest.mark.skipif(
    os.environ.get("CI") != "true" and not (shutil.which("fusermount3") and os.access("/dev/fuse", os.W_OK)),
    reason="FUSE is not available",
)
_STATUS = ("st_mode", "st_ino", "st_nlink", "st_uid", "st_gid", "st_size")


@contextlib.contextmanager
def folding_disk(parent):
    kept, folder = parent / "kept", parent / "folding"
    kept.mkdir()
    folder.mkdir()
    with subprocess.Popen([sys.executable, "-P", __file__, kept, folder], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout.readline() == b"mounted\n"
            yield folder
        finally:
            subprocess.run(["fusermount3", "-uz", folder])


def _key(name):
    return unicodedata.normalize("NFD", name).lower()


class _Folding:
    use_ns = True

    def __init__(self, kept):
        self._kept = kept

    def _real(self, path):
        if any("\ud800" <= letter <= "\udfff" for letter in path):
            raise OSError(errno.EILSEQ, os.strerror(errno.EILSEQ))
        real = self._kept
        for name in filter(None, path.split("/")):
            real += "/" + next((own for own in os.listdir(real) if _key(own) == _key(name)), name)
        return real

    def init(self, path):
        print("mounted", flush=True)

    def getattr(self, path, fh=None):
        status = os.lstat(self._real(path))
        times = {f"st_{kind}time": getattr(status, f"st_{kind}time_ns") for kind in "amc"}
        return {name: getattr(status, name) for name in _STATUS} | times

    def readdir(self, path, fh):
        return [(name, self.getattr(f"{path}/{name}"), 0) for name in os.listdir(self._real(path))]

    def statfs(self, path):
        status = os.statvfs(self._kept)
        return {name: getattr(status, name) for name in dir(status) if name.startswith("f_")}

    def readlink(self, path):
        return os.readlink(self._real(path))

    def mkdir(self, path, mode):
        os.mkdir(self._real(path), mode)

    def rmdir(self, path):
        os.rmdir(self._real(path))

    def unlink(self, path):
        os.unlink(self._real(path))

    def symlink(self, path, target):
        os.symlink(target, self._real(path))

    def rename(self, old, new):
        os.rename(self._real(old), self._real(new))

    def chmod(self, path, mode):
        os.chmod(self._real(path), mode)

    def utimens(self, path, times=None):
        os.utime(self._real(path), **({"ns": times} if times else {}), follow_symlinks=False)

    def truncate(self, path, length, fh=None):
        os.truncate(self._real(path), length)

    def create(self, path, mode, flags):
        return os.open(self._real(path), flags, mode)

    def open(self, path, flags):
        return os.open(self._real(path), flags)

    def read(self, path, size, offset, fh):
        return os.pread(fh, size, offset)

    def write(self, path, data, offset, fh):
        return os.pwrite(fh, data, offset)

    def release(self, path, fh):
        os.close(fh)


if __name__ == "__main__":
    import mfusepy

    uncached = {"entry_timeout": 0, "attr_timeout": 0, "negative_timeout": 0}
    mfusepy.FUSE(
        _Folding(sys.argv[1]), sys.argv[2], foreground=True, nothreads=True, use_ino=True, **uncached
    )
