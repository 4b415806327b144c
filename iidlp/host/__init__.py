"""What sweeps and studies both need of the machine: files and the user's own code."""
