"""Profiles: YAML files that set a run's options and narrow its knobs."""
