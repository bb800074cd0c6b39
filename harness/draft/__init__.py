"""Has Inductor write Triton for a task's reference, with no GPU at hand, and makes that a plain file."""
