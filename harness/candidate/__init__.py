"""Running a candidate inside a worker, and keeping an eye on it."""
