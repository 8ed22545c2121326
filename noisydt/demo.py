"""The whole job in a few minutes, with no download."""

from functools import partial
from pathlib import Path

import noisydt
from datasets_spec.support import files
from datasets_spec.support.terminal import say
from noisydt.pictures import noises_figure
from noisydt.recent import remember


def run_demo(out: files.Location) -> Path:
    folder = files.absolute(out)
    picture, video = folder / "noises.png", folder / "agent.mp4"
    (noisy,) = noisydt.build_dataset(
        "Breakout", "speckle", 0.2, source="sample", store=folder / "stores", steps=150_000
    )
    remember("dataset", noisy)
    noises_figure("Breakout").savefig(picture, dpi=120)
    run = noisydt.train(noisy, "fast", out=folder / "run", started=partial(remember, "run"))
    results = noisydt.evaluate(run, video=video)
    say(f"The four noises: {picture}\nThe agent playing: {video}")
    return results
