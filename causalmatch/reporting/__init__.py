"""Summaries, tables, plots and exports."""
