"""What users do beside training: sweeps, reports, replays, uploads and other trainers."""
