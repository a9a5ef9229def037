"""The types that every other package uses: errors, JSON values, the policy, outcomes."""
