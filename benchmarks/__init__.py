"""Speed and accuracy measurements. docs/speed.md and docs/accuracy.md give their figures."""
