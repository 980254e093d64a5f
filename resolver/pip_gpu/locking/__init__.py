"""From a request to a lock: the plan that can really be had, and the files of every package in it."""
