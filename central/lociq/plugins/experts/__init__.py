"""The choice among experts, as a plug-in of the central."""
