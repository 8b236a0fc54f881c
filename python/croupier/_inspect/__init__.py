"""Looking into the user's objects without running their code."""
