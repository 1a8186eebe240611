"""python -m benchmarks [ROW…]: the default model's figures, then paths beside their baselines, in Markdown."""

import sys

from benchmarks import as_commands, default_model, in_process

FIGURES = {
    row.__name__: row
    for row in (
        default_model.many,
        default_model.call,
        default_model.start,
        default_model.heat,
        default_model.sizes,
        default_model.environment,
        default_model.gpu,
    )
}
ROWS = {
    row.__name__: row
    for row in (
        in_process.texture,
        in_process.files,
        in_process.weights,
        in_process.member,
        in_process.ensemble,
        in_process.training,
        as_commands.cold,
        as_commands.latency,
        as_commands.load,
        as_commands.bulk,
    )
}

names = [name for word in sys.argv[1:] or [*FIGURES, *ROWS] for name in (FIGURES if word == "default" else [word])]
if unknown := set(names) - {*FIGURES, *ROWS}:
    raise SystemExit(f"No such row: {', '.join(unknown)}. Choose from: {', '.join(['default', *FIGURES, *ROWS])}.")
if figures := [FIGURES[name] for name in names if name in FIGURES]:
    print(f"| {as_commands.trained()} | Measured |\n|---|---|")
    for what, figure in (pair for row in figures for pair in row()):
        print(f"| {what} | {figure} |", flush=True)
if compared := [ROWS[name] for name in names if name in ROWS]:
    print("\n| Path | Baseline | lesion | Ratio |\n|---|---|---|---|")
    for line in (line for row in compared for line in row()):
        print(line, flush=True)
