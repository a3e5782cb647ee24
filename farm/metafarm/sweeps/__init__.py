"""Simulates what one structure does when it is made wrongly, lit at an angle, or incomplete."""
