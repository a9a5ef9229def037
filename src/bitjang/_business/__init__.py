"""Works out the values that business rules compare. The kernel keeps the state that they read."""
