"""Problems and solutions as benchmarks publish them. Each format is read as text, and written out as a `task.py`."""
