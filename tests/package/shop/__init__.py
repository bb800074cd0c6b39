"""A package with kernels as libraries write them: spread over files, behind decorators and autograd."""
