"""Making the runs of a plan on cores, accelerators and hosts, and saving each one."""
