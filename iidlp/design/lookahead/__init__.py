"""Designs that look ahead: to a decision, and to the people who are still to come."""
