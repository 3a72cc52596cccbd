"""Builds the guest, boots it, and gives the tests a hold on what runs there."""
