"""The kernel: every decision on whether a call runs, waits or is refused. Start at call.py."""
