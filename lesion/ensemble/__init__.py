"""Votes and calibration."""
