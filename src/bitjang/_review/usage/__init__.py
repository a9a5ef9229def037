"""The review: how a policy was used, and the edits that this suggests."""
