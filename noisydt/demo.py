"""The whole job in a few minutes, with no download."""

from pathlib import Path

from datasets_spec.support.terminal import say
from noisydt.eval.scores import evaluate
from noisydt.pictures import noises_figure
from noisydt.pipeline.build import build_dataset
from noisydt.recent import remember
from noisydt.training.loop import train


def run_demo(folder: Path) -> Path:
    folder = folder.expanduser().absolute()
    picture, video = folder / "noises.png", folder / "agent.mp4"
    (noisy,) = build_dataset(
        "Breakout", "speckle", 0.2, source="sample", store=folder / "stores", steps=150_000
    )
    remember("dataset", noisy)
    noises_figure("Breakout").savefig(picture, dpi=120)
    run = train(noisy, "fast", out=folder / "run", started=lambda run: remember("run", run))
    results = evaluate(run, video=video)
    say(f"The four noises: {picture}\nThe agent playing: {video}")
    return results
