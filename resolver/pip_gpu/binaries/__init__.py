"""Reading the GPU code inside wheels and installed files. Nothing in them is run."""
