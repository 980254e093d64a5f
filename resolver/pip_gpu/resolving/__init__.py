"""From a request to a plan that can really be had, and to every package that goes with it."""
