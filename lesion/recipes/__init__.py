"""The typed recipe and the shipped YAML files."""
