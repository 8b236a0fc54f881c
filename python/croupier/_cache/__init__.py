"""Keeping the results of repeatable work, under names that are made of all that they depend on."""
