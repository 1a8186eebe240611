"""python -m benchmarks [ROW…]: each path's time beside its baseline's, as a Markdown table."""

import sys

from benchmarks import as_commands, in_process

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

if unknown := set(sys.argv[1:]) - ROWS.keys():
    raise SystemExit(f"No such row: {', '.join(unknown)}. Choose from: {', '.join(ROWS)}.")
print("| Path | Baseline | lesion | Ratio |\n|---|---|---|---|")
for name in sys.argv[1:] or ROWS:
    for row in ROWS[name]():
        print(row, flush=True)
