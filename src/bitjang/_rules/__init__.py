"""The argument rules, one file each."""
