"""The systems, and their base classes. Calling this package lists the systems' cards."""
