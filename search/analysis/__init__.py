"""The one analysis of a kernel that the structural moves share, and the means to rewrite it."""
