"""A fully measured space stands in for the GPU, so that samplers can be compared over many seeds on a CPU."""
