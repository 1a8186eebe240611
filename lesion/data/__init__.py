"""Tables and folders to cases, reading images, and grouped splits."""
