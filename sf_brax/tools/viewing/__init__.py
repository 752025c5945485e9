"""This package plays a trained policy, and shows it as a video or as a page."""
