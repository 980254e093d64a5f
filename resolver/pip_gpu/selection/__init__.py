"""Choosing the best builds that go together, with a reason for each that is passed over. No I/O."""
