"""A suite of task folders: listing, building, auditing and publishing it."""
