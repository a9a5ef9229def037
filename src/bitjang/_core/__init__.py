"""Every decision, with no I/O and no clock. This file stays empty: workers import from here."""
