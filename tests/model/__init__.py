"""Tests of the pure planner, on the model cluster."""
