"""The tools beside training: sweeps, reports, replays, uploads and other trainers."""
