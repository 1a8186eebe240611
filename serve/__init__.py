"""The Ray Serve graph, its HTTP API and its page."""
