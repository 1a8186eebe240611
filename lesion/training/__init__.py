"""From cases to a model folder."""
