"""The guard, its runs and the two drivers."""
