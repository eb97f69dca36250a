"""From one file to an experiment: working out what the file holds, and taking the ordinary steps."""
