"""Reading and editing candidate source. Nothing here runs it."""
