"""Reads the user's samples and models into what the API takes."""
