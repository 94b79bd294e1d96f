"""The objects that users hold: designs, models and their results."""
