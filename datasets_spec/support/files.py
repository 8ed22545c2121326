"""Local files that appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from datasets_spec.errors import NoisydtError

Location = str | os.PathLike[str]


def absolute(location: Location) -> Path:
    return Path(location).expanduser().absolute()


@contextmanager
def writing(path: Path, scratch: Path | None = None) -> Iterator[IO[bytes]]:
    partial = (scratch or path.parent) / f".partial-{uuid.uuid4().hex}"
    try:
        with open(partial, "xb") as file:
            yield file
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)


def holds_anything(folder: Path) -> bool:
    return any(folder.glob("[!.]*"))


def require_outside_stores(path: Path) -> None:
    for folder in (path.resolve(), *path.resolve().parents):
        if os.path.isdir(folder / "data/returns_to_go"):
            raise NoisydtError(f"{path} is inside the store {folder}. Write somewhere else.")


def output_file(location: Location) -> Path:
    """Checked before the work that will fill it."""
    file = absolute(location)
    if file.is_dir():
        raise NoisydtError(f"{file} is a folder. Give the name of a file.")
    require_outside_stores(file)
    file.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(file.parent, os.W_OK):
        raise NoisydtError(f"You cannot write in {file.parent}. Give a file elsewhere.")
    return file
