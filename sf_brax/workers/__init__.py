"""The four components, the memory they share, and which process hosts each.

Workers touch no file of the run: they send their logs, reports and snapshots to the supervisor.
"""
