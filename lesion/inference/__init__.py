"""The model folder, the runtime and the three stages."""
