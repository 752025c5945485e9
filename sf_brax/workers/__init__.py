"""The four components wrap the trainer's halves with signals, heartbeats and shared slots.

Workers touch no file of the run: they send their logs, reports and snapshots to the supervisor.
"""
