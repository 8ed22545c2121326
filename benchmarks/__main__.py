import argparse

from benchmarks import (
    agents,
    corruptions,
    data,
    inputs,
    recipes,
    samples,
    studies,
    verdicts,
    windows,
)
from benchmarks.measure import report
from datasets_spec.support.machine import usable_cores
from noisydt.training.hardware import best_device

sections = {
    "dataset": data.dataset,
    "download": data.download,
    "load": data.load,
    "latency": data.latency,
    "update": agents.update,
    "eval": agents.evaluation,
    "precision": agents.precision,
    "scale": agents.scale,
    "windows": windows.windows,
    "capped": windows.capped,
    "corruptions": corruptions.corruptions,
    "players": samples.players,
    "verdicts": verdicts.rates,
}
long_sections = {
    "paper": recipes.paper,
    "fast": recipes.fast,
    "strong": recipes.strong,
    "robust": recipes.robust,
    "sample": recipes.sample,
    "study": studies.study,
}
everything = sections | long_sections
parser = argparse.ArgumentParser(prog="make bench")
parser.add_argument("only", nargs="*", help=", ".join(everything))
arguments = parser.parse_args()
if unknown := set(arguments.only) - set(everything):
    parser.error(f"no section {min(unknown)}; use {', '.join(everything)}")
inputs.FOLDER.mkdir(parents=True, exist_ok=True)
report("machine", f"{usable_cores()} cores, {best_device().type}")
for name in arguments.only or sections:
    everything[name]()
