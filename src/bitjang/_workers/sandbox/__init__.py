"""The kernel sandbox. `plan` decides, with no I/O; `prepare` enforces, in a fork server."""
