"""`build_dataset`: returns the stores that exist, and builds the rest."""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from datasets_spec.errors import BadShardError, NoisydtError, whole_number
from datasets_spec.games import parse_game
from datasets_spec.ownership import prune_above
from datasets_spec.reader import open_store
from datasets_spec.support.machine import usable_cores
from datasets_spec.support.places import Location, Place
from datasets_spec.support.terminal import say
from datasets_spec.variants import CLEAN, Choice, Variant, parse_variants
from noisydt.pipeline.drafts import Draft
from noisydt.pipeline.request import RECORDED_SELECTION_VERSION, Selection, parse_steps
from noisydt.pipeline.sample import record as sample
from noisydt.pipeline.sources.find import PUBLIC_SOURCE, Source, find_source
from noisydt.pipeline.sources.ledger import Ledger


def build_dataset(
    game: str,
    noise: Choice = None,
    ratio: Choice = None,
    *,
    strength: float | None = None,
    unit: str = "episode",
    **options: Any,
) -> list[str]:
    """The path of a store for each noise and ratio. The arguments are `noisydt dataset`'s."""
    return build_variants(game, parse_variants(noise, ratio, strength, unit), **options)


def build_variants(
    game: str,
    variants: list[Variant],
    *,
    source: Location = PUBLIC_SOURCE,
    store: Location = "stores",
    steps: int | str = 500_000,
    seed: int = 0,
    replay_run: int | None = None,
    head: float | None = None,
    workers: int | None = None,
    beam: Sequence[str] = (),
) -> list[str]:
    game, step_count = parse_game(game), parse_steps(steps)
    seed, beam = whole_number("seed", seed, 0), shlex.split(beam) if isinstance(beam, str) else beam
    replay_run = replay_run and whole_number("replay_run", replay_run, 1)
    if head is not None and not 1 <= head <= 1e6:
        raise NoisydtError(f"--head is a multiple of a checkpoint's share: 1 or more, not {head}.")
    root, location = Place.at(store), os.fspath(source)

    found: Source | None = None
    if sample.is_named(location):
        # Each seed records its own games, so there is no need for a wider head to draw from.
        run, fingerprint = replay_run or 1, sample.fingerprint()
        selection = Selection(
            game, step_count, seed, 1.0, run, True, fingerprint, RECORDED_SELECTION_VERSION
        )
    else:
        found = find_source(location, game, replay_run)
        fingerprint = found.fingerprint(Ledger(root))
        selection = Selection(game, step_count, seed, 2.0, found.run, found.is_sample, fingerprint)
        say(f"Source: {len(found.checkpoints())} checkpoint(s), run {found.run}, in {found.folder}")
    if head and step_count:
        selection = replace(selection, head=float(head))

    folder = root / game / selection.name
    drafts = {variant: Draft.of(folder, variant) for variant in [CLEAN, *variants]}
    if not all(drafts[variant].is_published() for variant in variants):
        root.make_root()
        _build(
            list(drafts.values()), selection, found, root, workers or usable_cores(), tuple(beam)
        )
    for draft in drafts.values():
        if draft.is_published():
            draft.clear()
    for variant in variants:
        opened = open_store(drafts[variant].final)
        opened.check_listing()
        if opened.variant != variant:
            raise NoisydtError(
                f"{opened.place} holds {opened.variant.name}. Give it its name back."
            )
    label = " of SAMPLE DATA, not DQN-Replay" if selection.is_sample else ""
    say(f"{game}: {opened.step_count:,} steps in {opened.episode_count:,} episode(s){label}.")
    for note in opened.notes:
        say(note.text)
    return [str(drafts[variant].final) for variant in variants]


def _build(
    drafts: list[Draft],
    selection: Selection,
    found: Source | None,
    root: Place,
    workers: int,
    flags: tuple[str, ...],
) -> None:
    # Beam and Numba take over a second to import, which an existing store should not cost.
    from noisydt.pipeline.clean import build_clean
    from noisydt.pipeline.noisy import build_noisy
    from noisydt.pipeline.runner import Runner

    runner = Runner(workers, flags)
    runner.check()
    clean = drafts[0]

    def make_clean(_: list[Draft]) -> None:
        if found:
            return build_clean(clean, selection, found, str(found.folder), Ledger(root), runner)
        recorded = sample.record_for(selection, clean.work / "shards", workers)
        build_clean(clean, selection, recorded, sample.NAME, Ledger(clean.work), runner)

    try:
        _finish([clean], make_clean)
    except BadShardError:
        # Mended shards get another folder, so nothing would ever resume this work.
        clean.discard()
        prune_above(clean.final)
        raise
    clean.clear()
    _finish(drafts[1:], lambda missing: build_noisy(missing, open_store(clean.final), runner))


def _finish(drafts: list[Draft], make: Callable[[list[Draft]], None]) -> None:
    while missing := [draft for draft in drafts if not draft.is_published()]:
        try:
            for draft in missing:
                if draft.final.is_local and draft.final.children() and not draft.is_published():
                    raise NoisydtError(
                        f"{draft.final} is damaged: it has no zarr.json. Delete it with "
                        "`noisydt rm`, then run the same command again."
                    )
                draft.begin()
            make(missing)
        except Exception:
            # A colleague who finishes first takes the work folder away: carry on with the rest.
            if not any(draft.is_published() for draft in missing):
                raise
