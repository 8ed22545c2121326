"""The stores under a root: finding, checking and deleting them."""

import os
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from datasets_spec.errors import DamagedStoreError, NoisydtError
from datasets_spec.layout import ROOT_FILE, SUFFIX, WORK_PREFIX
from datasets_spec.ownership import delete_own_files, foreign_paths, is_work_folder, prune_above
from datasets_spec.reader import READ_THREADS, Store, damage, is_another_programs, open_store
from datasets_spec.support.places import Place

MAX_DEPTH = 12  # links can make a folder endless


def _walk(folder: Place, depth: int = MAX_DEPTH) -> Iterator[Place]:
    """Whatever is named like a store or like a build's work folder."""
    if folder.name.endswith(SUFFIX) or is_work_folder(folder):
        yield folder
    elif depth:
        children = folder.children() if depth == MAX_DEPTH else folder.readable_children()
        for name, is_folder in sorted(children.items()):
            if is_folder and (is_work_folder(folder / name) or not name.startswith(".")):
                yield from _walk(folder / name, depth - 1)


def find_stores(root: Place) -> list[Place]:
    if (root / ROOT_FILE).exists() and not root.name.endswith(SUFFIX):  # a renamed copy
        return [root]
    # In a bucket, a store without its root file is still being built. On a disk it is damaged.
    return [
        place
        for place in _walk(root)
        if not is_work_folder(place)
        and (place.exists() if place.is_local else (place / ROOT_FILE).exists())
    ]


def find_unfinished(root: Place) -> list[Place]:
    return [place for place in _walk(root) if is_work_folder(place)]


@dataclass(frozen=True)
class Damage:
    store: Place
    problems: list[str]
    remedy: str | None = None


def verify(places: list[Place]) -> list[Damage]:
    """Checks these stores, and each store beside them that should hold a file found damaged."""
    found, checked = [], set(places)
    suspects: dict[Place, set[tuple[str, object]]] = {}
    for place in places:
        try:
            store = open_store(place)
        except DamagedStoreError as error:
            found.append(Damage(place, [str(error)]))
            continue
        if problems := _problems(store, list(store.files)):
            found.append(_damage(store, problems))
            suspects.setdefault(place.parent, set()).update((p, store.files[p]) for p in problems)
    for folder, files in suspects.items():
        for place in _walk(folder, depth=1):
            if place not in checked:
                with suppress(NoisydtError):
                    store = open_store(place)
                    shared = [path for path, entry in store.files.items() if (path, entry) in files]
                    if problems := _problems(store, shared):
                        found.append(_damage(store, problems))
    return found


def _problems(store: Store, paths: list[str]) -> dict[str, str]:
    def check(path: str) -> str | None:
        return damage((store.place / path).read_if_present(), store.files[path])

    with ThreadPoolExecutor(READ_THREADS) as threads:
        results = zip(paths, threads.map(check, paths), strict=True)
        return {path: problem for path, problem in results if problem}


def _damage(store: Store, problems: dict[str, str]) -> Damage:
    return Damage(
        store.place, [f"{path} is {what}" for path, what in problems.items()], store.remedy
    )


def require_removable(place: Place) -> None:
    """Only a store, whole or damaged, or a build's leftovers: never a folder of something else."""
    if not place.children():
        raise NoisydtError(f"There is no store at {place}. `noisydt ls` lists them.")
    if not (is_work_folder(place) or _looks_like_store(place)):
        raise NoisydtError(f"{place} is not a store. Name each .zarr folder that you want deleted.")
    if foreign := foreign_paths(place) or _unlisted(place):
        raise NoisydtError(f"{place / min(foreign)} is not part of the store. Move it out first.")


def _unlisted(place: Place) -> list[str]:
    """Files that are named like chunks, but that the store does not list."""
    with suppress(NoisydtError):
        return list(place.sizes().keys() - {ROOT_FILE, *open_store(place).files})
    return []


def _looks_like_store(place: Place) -> bool:
    if is_another_programs((place / ROOT_FILE).read_if_present() or b""):
        return False
    # It may be too damaged to open, so it is known by the arrays that only our stores have.
    arrays = {
        f"{group}/{name}" for group in ("data", "meta") for name in (place / group).children()
    }
    ours = {"data/returns_to_go", "data/noisy"} <= arrays or (
        place.name.endswith(SUFFIX) and "meta/index_in_checkpoint" in arrays
    )
    in_a_bucket_draft = (place.parent / f"{WORK_PREFIX}{place.name.removesuffix(SUFFIX)}").exists()
    return ours or in_a_bucket_draft


def remove(place: Place) -> None:
    """The store first stops being one, so that a half-deleted store is never seen."""
    require_removable(place)
    if place.is_local and os.path.islink(place.url):
        return place.remove_file()
    if not place.is_local:
        (place / ROOT_FILE).remove_file()
    elif not is_work_folder(place):
        hidden = place.parent / f"{WORK_PREFIX}deleted-{uuid.uuid4().hex[:8]}"
        os.rename(place.url, hidden.url)
        place = hidden
    delete_own_files(place)
    prune_above(place)
