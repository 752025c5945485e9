"""The top process: it starts, watches, stops and replaces the workers, and writes the run.

It imports neither torch nor JAX, and stays off the event loop, whose queues hang for good once a
process is killed while using them.
"""
