"""The built-in simulator: many independent worlds on the processor, with their actors, lights and sensors.

It may import `driving` and the packages below that, and knows nothing of benchmarks. Start with `backend.py`.
"""
