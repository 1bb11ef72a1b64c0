"""Downloads and archives. Each appears whole or not at all, and is then reused."""

from __future__ import annotations

import hashlib
import http.client
import lzma
import shutil
import tarfile
import urllib.request
import zlib
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from tqdm import tqdm

from fairseq_nucleus.errors import InputError
from fairseq_nucleus.files.scratch import scratch_beside, writing

_ARCHIVES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_TIMEOUT_SECONDS = 60
_BLOCK_BYTES = 1 << 20


def is_address(name: str) -> bool:
    return name.startswith(("http://", "https://"))


def is_archive(name: str) -> bool:
    return name.endswith(_ARCHIVES)


def obtain(name: str, store: Path) -> Path:
    """The file or folder for an address, an archive or a local path. What must be made is kept in `store`."""
    path = _download(name, store) if is_address(name) else Path(name)
    if not path.exists():
        raise InputError(f"there is no file or folder {name}")
    if not (path.is_file() and is_archive(path.name)):
        return path
    status = path.stat()
    folder = store / f"unpacked-{_tag(path.resolve(), status.st_size, status.st_mtime_ns)}"
    if not folder.exists():
        _unpack(path, folder)
    inside = [entry for entry in folder.iterdir() if not entry.name.startswith(".")]
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder


def _tag(*identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:10]


def _download(address: str, store: Path) -> Path:
    destination = store / f"{_tag(address)}-{PurePosixPath(urlsplit(address).path).name}"
    if destination.exists():
        return destination
    with scratch_beside(destination) as scratch, writing(destination):
        partial = scratch / "download"
        with partial.open("wb") as file:
            try:
                with urllib.request.urlopen(address, timeout=_TIMEOUT_SECONDS) as response:
                    size = response.length
                    with tqdm(desc=address, total=size, unit="B", unit_scale=True, disable=None) as bar:
                        while block := response.read(_BLOCK_BYTES):
                            with writing(destination):
                                bar.update(file.write(block))
            except (OSError, http.client.HTTPException) as error:
                raise InputError(f"cannot download {address}: {getattr(error, 'reason', error)}") from None
            if size is not None and file.tell() != size:
                raise InputError(f"the download of {address} ended after {file.tell():,} of {size:,} bytes: try again")
        if is_archive(destination.name) and not tarfile.is_tarfile(partial):  # such as a proxy's login page
            raise InputError(f"{address} did not give a tar archive")
        partial.rename(destination)
    return destination


def _unpack(archive: Path, destination: Path) -> None:
    """Only plain files are written, so no link can lead a later one elsewhere."""
    with scratch_beside(destination) as scratch:
        folder = (scratch / "new").resolve()
        folder.mkdir()
        try:
            with tarfile.open(archive) as members:
                for member in members:
                    target = (folder / member.name).resolve()
                    if not (folder in (target, *target.parents) and (member.isfile() or member.isdir())):
                        raise InputError(f"{archive} holds {member.name!r}, a link or a path outside its folder")
                    if (content := members.extractfile(member)) is not None:
                        target.parent.mkdir(parents=True, exist_ok=True)
                        with target.open("wb") as file:
                            shutil.copyfileobj(content, file)
        except (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"cannot unpack {archive}: {str(error).splitlines()[0]}") from None
        folder.rename(destination)
