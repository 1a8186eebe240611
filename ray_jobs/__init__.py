"""Ray drivers and the command line."""
