"""Carries out a run: its job, its scheduler, its trials and their workers."""
