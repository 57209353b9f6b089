"""Training on one GPU with the default settings for it. Of the package it needs only `genicon_models`.

python -m benchmarks.gpu [CASE ...] [--device cpu]
"""

import argparse
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch

from benchmarks.steps import matmul_rate, operations_a_step, ready_made, seconds_a_step
from benchmarks.toy_problems import poisson, shocks
from genicon_models.learning.learners import Team
from genicon_models.learning.plan import Plan

CASES: dict[str, Any] = {
    "least_squares": (poisson, "least_squares"),
    "compact": (poisson, "compact"),
    "patches": (shocks, "compact"),
    "ring": (shocks, "ring"),
}
# Assumed: bytes a second, and seconds for each collective, within a node of 8 GPUs and between nodes.
LINKS = {8: (1e11, 5e-5), 64: (1e10, 3e-4)}


def report(case: str, device: torch.device, seconds: float, **changes: Any) -> None:
    problem, network = CASES[case]
    model, plan = problem().untrained(network, on_gpus=device.type == "cuda", **changes)

    def warmed_up(plan: Plan) -> tuple[Team, list[Any]]:
        team = Team(deepcopy(model).to(device), plan, problem())
        for ready in [ready_made(team, 40)] * 2:
            seconds_a_step(team, 0, ready)
        return team, ready

    dtype = torch.bfloat16 if plan.bfloat16 and model.takes_bfloat16 else torch.float32
    limit = matmul_rate(device, dtype)
    print(f"{case}: {model.size:,} parameters in {dtype}, batch {plan.batch:,}.")
    for graphs in (False, True)[: 1 + (device.type == "cuda")]:
        team, ready = warmed_up(plan := replace(plan, graphs=graphs))
        bare, step = seconds_a_step(team, seconds, ready), seconds_a_step(team, seconds)
        print(
            f"  {'With' if graphs else 'Without'} graphs: {plan.batch / step:,.0f} prompts a second, which is "
            f"{bare / step:.0%} of the rate on ready-made batches. There products run at "
            f"{operations_a_step(team, ready) / bare / limit:.1%} of the machine's rate.",
            flush=True,
        )
    team, ready = warmed_up(replace(plan, lanes=1))
    eighth = seconds_a_step(team, seconds, ready)
    for gpus, (bandwidth, latency) in LINKS.items():
        # Gradients are summed round a ring, and each rank sends the others the weights that it updated.
        talking = 3 * 4 * model.size / bandwidth + (gpus + 2) * latency
        same, grown = step / (eighth + talking), gpus * step / (step + talking)
        print(
            f"  Estimate for {gpus} GPUs: {same:.1f} times as fast on the same batch, {grown:.0f} on {gpus} times it."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    parser.add_argument("--seconds", type=float, default=2, help="for each timing")
    arguments = parser.parse_args()
    if arguments.device.type == "cuda":
        if not torch.cuda.is_available():
            parser.error("torch finds no GPU. To try the benchmark itself, use --device cpu.")
        print(f"{torch.cuda.get_device_name(arguments.device)}, torch {torch.__version__}")
    torch.set_num_threads(1)
    for case in arguments.cases or CASES:
        report(case, arguments.device, arguments.seconds)


if __name__ == "__main__":
    main()
