"""A whole program: capturing its launches, tuning each kernel as a task, and handing the winners back."""
