"""Arrays in, arrays out. Each kernel has a NumPy version, and the hot ones have one in C too."""
