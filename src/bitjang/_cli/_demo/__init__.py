"""The project that `bitjang demo` copies into a temporary folder."""
