"""The hard rules, by which every command judges a candidate."""
