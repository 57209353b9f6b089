"""Short commands: seconds, and as a multiple of `python -c "import torch"`."""

from pathlib import Path

from benchmarks.timing import command_seconds, show

DOCS = Path(__file__).parent.parent / "docs"
SAMPLE = "genicon batch-sample --model pretrained:"
COMMANDS = {
    "`--help`": ("genicon train --help", 0),
    "A config error": ("genicon run poisson_noisy --set train.minuts=1", 2),
    "A small table, to its report": (f"{SAMPLE}poisson_noisy --prompts {DOCS}/bar.csv", 0),
    "A wide sheet, to its report": (
        f"{SAMPLE}thermal --prompts {DOCS}/rig.csv --columns Minutes=t --given ambient=21",
        0,
    ),
}


def main() -> None:
    for label, (line, status) in COMMANDS.items():
        ours, torch = command_seconds(line, 3, status), command_seconds("python -c 'import torch'", 3)
        show(label, f"{ours:.2f} s", f"{ours / torch:.2f}")
