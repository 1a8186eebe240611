"""Pure functions on arrays: hair, colour, contrast, masks and texture."""
