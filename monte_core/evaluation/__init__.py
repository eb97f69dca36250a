"""Scoring a model on exams: `plan` decides what is asked, and `run` collects and verifies the answers.

The one eval of a checkpoint on a sealed exam, and its ticket, are in `claim`.
"""
