"""Carries out ops. It decides nothing, but looks once more before each step that could do harm."""
