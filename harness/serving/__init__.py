"""The far side of a worker's socket: the zygote, and what each process that it forks does."""
