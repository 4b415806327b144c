"""A study's file: its tables, queries and stored cells."""
