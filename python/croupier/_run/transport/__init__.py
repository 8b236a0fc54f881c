"""The way from worker processes to the main one."""
