"""From a task's keys to its batch."""
