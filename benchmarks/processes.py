"""Running a command quietly."""

import subprocess


def run_command(*command: object) -> str:
    """Returns its output, and shows its messages only if it fails."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{done.args} ended with status {done.returncode}:\n{done.stderr}")
    return done.stdout
