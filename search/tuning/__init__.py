"""`search.tune`: a search from Python, on example inputs."""
