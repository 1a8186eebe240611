"""The search spaces of `lesion tune`, each named after its recipe."""
