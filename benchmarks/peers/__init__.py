"""khone beside the tuners and libraries that its users would otherwise pick."""
