"""Turns weights into integers and back, and changes those that are quantised."""
