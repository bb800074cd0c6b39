"""Worker processes: how they start, talk to the driver and end."""
