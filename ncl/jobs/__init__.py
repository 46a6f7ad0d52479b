"""What decides the result of each kind of job. A key hashes `identity(settings)`.

Give a new field a default that means what jobs did without it, and no key changes.
"""
