"""Running a pass: where its tasks are fetched, and how their results reach the user."""
