"""What a run keeps: its folder, the trace and the study."""
