class NoDraft(Exception):
    """Says why."""
