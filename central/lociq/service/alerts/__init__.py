"""Driving the alert rules in a live central, and delivering their messages."""
