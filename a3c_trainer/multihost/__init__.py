"""Workers on other machines: the run's gate, the hosts that join it, and Ray."""
